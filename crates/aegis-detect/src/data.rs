//! Parses JSON and YAML into a common event stream.

use std::borrow::Cow;

use saphyr_parser::{Event, Parser};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::source::Source;

/// The YAML parser buffers an entire flow sequence, at about 400 bytes per element.
const MAX_YAML_DELIMITERS: usize = 150_000;

pub enum DataEvent<'a> {
    Map,
    List,
    End,
    /// The unescaped value.
    Scalar(Cow<'a, str>),
    Alias,
}

/// Calls `visit_event` with each event and its offset. Returns `None` if `source` is neither JSON nor YAML, or as soon
/// as `visit_event` does.
pub fn visit_events(source: &Source, visit_event: &mut dyn FnMut(usize, DataEvent) -> Option<()>) -> Option<()> {
    if serde_json::from_str::<IgnoredAny>(&source.text).is_ok() {
        visit_json(&source.text, visit_event)
    } else {
        visit_yaml(source, visit_event)
    }
}

/// Whether `text` is not JSON and exceeds `MAX_YAML_DELIMITERS`. If so, do not pass it to [`visit_events`].
pub fn exceeds_yaml_limit(text: &str) -> bool {
    let mut delimiters = memchr::memchr3_iter(b',', b'[', b'{', text.as_bytes());
    delimiters.nth(MAX_YAML_DELIMITERS).is_some() && serde_json::from_str::<IgnoredAny>(text).is_err()
}

fn visit_json(text: &str, visit_event: &mut dyn FnMut(usize, DataEvent) -> Option<()>) -> Option<()> {
    let mut offset = 0;
    while let Some(separator_length) =
        text[offset..].bytes().position(|byte| !byte.is_ascii_whitespace() && !b",:".contains(&byte))
    {
        offset += separator_length;
        let (length, data_event) = match text.as_bytes()[offset] {
            b'{' => (1, DataEvent::Map),
            b'[' => (1, DataEvent::List),
            b'}' | b']' => (1, DataEvent::End),
            _ => {
                let raw_value =
                    serde_json::Deserializer::from_str(&text[offset..]).into_iter::<&RawValue>().next()?.ok()?.get();
                let unescaped_text =
                    raw_value.contains('\\').then(|| serde_json::from_str::<String>(raw_value).ok()).flatten();
                (
                    raw_value.len(),
                    DataEvent::Scalar(unescaped_text.map_or(raw_value.trim_matches('"').into(), Cow::Owned)),
                )
            }
        };
        visit_event(offset, data_event)?;
        offset += length;
    }
    Some(())
}

fn visit_yaml(source: &Source, visit_event: &mut dyn FnMut(usize, DataEvent) -> Option<()>) -> Option<()> {
    for event in Parser::new_from_str(&source.text.replace('\t', " ")) {
        let (event, span) = event.ok()?;
        let data_event = match event {
            Event::MappingStart(..) => DataEvent::Map,
            Event::SequenceStart(..) => DataEvent::List,
            Event::MappingEnd | Event::SequenceEnd => DataEvent::End,
            Event::Scalar(text, ..) => DataEvent::Scalar(text),
            Event::Alias(_) => DataEvent::Alias,
            _ => continue,
        };
        visit_event(source.get_line_start(span.start.line()) + span.start.col(), data_event)?;
    }
    Some(())
}
