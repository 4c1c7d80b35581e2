//! Entries as rows that a spreadsheet opens as text and numbers, and never as formulas.

use aegis_common::text::escape_unprintable_chars;
use aegis_log::{Entry, field};
use csv::{QuoteStyle, Terminator, WriterBuilder};

use super::batch::ExportBatch;
use crate::history::render::format_details;

const COLUMNS: [&str; 11] = [
    field::SEQ,
    field::TS,
    field::KIND,
    field::AGENT,
    field::TOOL,
    field::OUTCOME,
    field::EXIT_CODE,
    field::DURATION_MS,
    field::SESSION,
    field::RUN,
    field::CALL,
];

/// Excel decodes a file as UTF-8 only if it has a byte-order mark.
pub fn format_header() -> String {
    format!("\u{feff}{},details,this_hash\r\n", COLUMNS.join(","))
}

pub fn format_rows(batch: &ExportBatch) -> Vec<u8> {
    // Quoted, so that a `;` in a cell starts no new one where that is the separator.
    let mut writer =
        WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).terminator(Terminator::CRLF).from_writer(vec![]);
    for entry in &batch.entries {
        let details = format_details(entry, &COLUMNS);
        let cells = COLUMNS
            .iter()
            .map(|name| format_cell(entry, name))
            .chain([escape_formulas(details.trim()), entry.this_hash.into()]);
        writer.write_record(cells).expect("every row has the same length, and writing to a Vec cannot fail");
    }
    writer.into_inner().unwrap_or_default()
}

fn format_cell(entry: &Entry, name: &str) -> String {
    match entry.get_integer(name) {
        Some(number) => number.to_string(),
        None if name == field::KIND => escape_formulas(&entry.kind_name()),
        None => escape_formulas(&entry.get_text(name).unwrap_or_default()),
    }
}

/// A leading apostrophe makes a cell text. One goes after each `;` too, for programs that split there inside quotes.
fn escape_formulas(text: &str) -> String {
    let is_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let text = escape_unprintable_chars(text);
    text.split_inclusive(';').flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}
