//! Selects entries from the log. It checks no signature.

use std::collections::BTreeSet;

use aegis_common::error::Result;
use jiff::Timestamp;
use memchr::memmem::Finder;

use crate::open_calls::{CallKey, OpenCallTracker};
use crate::{Entry, EntryKind, Position, Reader, canonical, field};

#[derive(Default)]
pub struct Filter {
    /// Each named field must have this value. The rarest should come first: only lines that contain it are parsed.
    pub field_values: Vec<(&'static str, String)>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only the `start` entries of calls that have no end.
    pub only_unfinished: bool,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.field_values.is_empty() && self.since.or(self.until).is_none() && !self.only_unfinished
    }

    /// The position before which no entry can match.
    pub fn find_start_position(&self, reader: &Reader) -> Result<Position> {
        self.since.map_or(Ok(0), |since| reader.find_position_by_time(since))
    }

    /// Calls `on_match` for each match from `start` on. Returns the position to resume at when the log has grown.
    pub fn scan_entries(
        &self,
        reader: &Reader,
        start: Position,
        mut on_match: impl FnMut(&Entry) -> Result<()>,
    ) -> Result<Position> {
        let (needle, mut open_calls) = (self.build_needle(), OpenCallTracker::default());
        let needle = needle.as_ref().map(Finder::new);
        let mut lines = reader.read_lines(start);
        let end = loop {
            let line = match &needle {
                Some(needle) => lines.next_line_containing(needle)?,
                None => lines.next_line()?,
            };
            let Some(line) = line else { break reader.find_line_start(reader.end_position())? };
            match Entry::parse(line.bytes) {
                None => {}
                Some(entry) if self.only_unfinished => match entry.kind() {
                    Some(EntryKind::Start) => {
                        let matched_entry = self.matches(&entry).then(|| entry.clone().into_owned());
                        let evicted_calls =
                            open_calls.start_call(entry.seq, CallKey::from_entry(&entry), matched_entry);
                        evicted_calls.iter().flatten().try_for_each(&mut on_match)?;
                    }
                    Some(EntryKind::Tool) => drop(open_calls.end_call(CallKey::from_entry(&entry))),
                    _ => {}
                },
                Some(entry) if self.matches(&entry) => on_match(&entry)?,
                Some(_) => {}
            }
            if line.is_torn {
                break line.position;
            }
        };
        open_calls.into_open_calls().iter().flatten().try_for_each(on_match)?;
        Ok(end)
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let get_value = |name| if name == field::KIND { Some(entry.kind_name()) } else { entry.get_text(name) };
        let is_in_time_range = |timestamp| {
            self.since.is_none_or(|since| since <= timestamp) && self.until.is_none_or(|until| timestamp <= until)
        };
        self.field_values.iter().all(|(name, value)| get_value(name).is_some_and(|actual_value| actual_value == *value))
            && (self.since.or(self.until).is_none() || entry.parse_time().is_some_and(is_in_time_range))
    }

    /// Text that every matching line contains, however its writer spaced or escaped it.
    fn build_needle(&self) -> Option<String> {
        let is_implied = |name, value| name == field::KIND && value == EntryKind::Tool.name();
        let is_plain_ascii =
            |value: &str| value.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\/".contains(&byte));
        let field_value =
            self.field_values.iter().find(|(name, value)| is_plain_ascii(value) && !is_implied(*name, value.as_str()));
        field_value.filter(|_| !self.only_unfinished).map(|(_, value)| format!("\"{value}\""))
    }
}

/// Matches the lines in which a field has one of `values`, without parsing them. A value that contains a quote is
/// compared only up to that quote.
pub struct FieldPrefilter {
    name_finder: Finder<'static>,
    values: BTreeSet<Vec<u8>>,
}

impl FieldPrefilter {
    /// `values` are the texts that the log stores, before JSON escaping.
    pub fn new(field: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let name_finder = Finder::new(&format!(r#""{field}":""#)).into_owned();
        let mut prefilter = Self { name_finder, values: BTreeSet::new() };
        values.into_iter().for_each(|value| _ = prefilter.add_value(value.as_ref()));
        prefilter
    }

    /// Returns whether `value` is new.
    pub fn add_value(&mut self, value: &str) -> bool {
        let mut quoted_value = Vec::new();
        canonical::write_string(&mut quoted_value, value);
        self.values.insert(truncate_at_quote(&quoted_value[1..]).into())
    }

    pub fn matches(&self, line: &[u8]) -> bool {
        !self.values.is_empty() && self.find_value(line).is_some_and(|value| self.values.contains(value))
    }

    pub fn find_value<'l>(&self, line: &'l [u8]) -> Option<&'l [u8]> {
        Some(truncate_at_quote(&line[self.name_finder.find(line)? + self.name_finder.needle().len()..]))
    }
}

fn truncate_at_quote(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(b'"', text).unwrap_or(text.len())]
}
