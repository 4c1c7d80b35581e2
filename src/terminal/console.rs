//! Standard output and standard error for all commands.

use std::fmt::Display;
use std::io;
use std::io::{BufWriter, Stdout, Write};

use aegis_common::error::{Error, IoContext, Result};
use aegis_common::text::escape_unprintable_chars;
use anstream::{AutoStream, ColorChoice};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::palette::Palette;

pub struct Console {
    /// Whether `--json` was given.
    pub json: bool,
    /// Colours for standard output; plain unless that is a terminal.
    pub palette: Palette,
    stdout: BufWriter<Stdout>,
}

impl Console {
    pub fn new(json: bool) -> Self {
        let palette = Palette::new(AutoStream::choice(&io::stdout()) != ColorChoice::Never);
        Self { json, palette, stdout: BufWriter::with_capacity(64 << 10, io::stdout()) }
    }

    /// Prints `report` as JSON under `--json`, and otherwise the result of `to_text`. Empty text prints nothing.
    pub fn print_report<T: Serialize>(
        &mut self,
        report: &T,
        format_text: impl FnOnce(&T, Palette) -> String,
    ) -> Result<()> {
        if self.json {
            return self.print_json(report);
        }
        let text = format_text(report, self.palette);
        if text.is_empty() { Ok(()) } else { self.print_line(text.trim_end_matches('\n')) }
    }

    pub fn print_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.print_line(serde_json::to_string_pretty(value).map_err(|error| Error::Internal(error.to_string()))?)
    }

    pub fn print_line(&mut self, text: impl Display) -> Result<()> {
        writeln!(self.stdout, "{text}").with_io_context("write", "standard output")
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.stdout.write_all(bytes).with_io_context("write", "standard output")
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stdout.flush().with_io_context("write", "standard output")
    }
}

/// Prints `text` to standard error, with unprintable characters escaped.
pub fn print_notice(text: impl Display) {
    for line in text.to_string().lines() {
        // A failed write to standard error cannot be reported.
        let _ = writeln!(io::stderr(), "{}", escape_unprintable_chars(line));
    }
}

/// A bar that is drawn only when standard error is a terminal, and erased when dropped.
pub fn create_progress_bar(label: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is fixed");
    ProgressBar::new(total).with_style(style).with_message(label)
}

pub fn print_warning(text: String) {
    print_notice(format_args!("aegis: warning: {text}"));
}

/// Returns a callback that displays a query's position in a log of `byte_count` bytes.
pub fn create_log_progress(byte_count: u64) -> impl Fn(u64) {
    let bar = create_progress_bar("Verifying", byte_count);
    move |position| bar.set_position(position)
}
