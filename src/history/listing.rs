//! `aegis log`: lists the entries that match a filter, optionally following the log.

use std::time::Duration;

use aegis_common::error::{Error, Result};
use aegis_common::time;
use aegis_common::time::DayBoundary;
use aegis_log::filter::Filter;
use aegis_log::{Entry, field, is_public_id};
use jiff::ZonedDateTime;

use crate::app::App;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The unparsed filter options.
#[derive(Default, serde::Serialize)]
pub struct FilterArguments {
    pub agent: Option<String>,
    /// A session's id or its key.
    pub session: Option<String>,
    pub run: Option<String>,
    pub tool: Option<String>,
    pub kind: Option<String>,
    /// An outcome, or `unfinished`.
    pub status: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
}

pub enum ListingEvent<'a> {
    /// The log is about to be read, for the first time or again.
    Begin,
    Entry(&'a Entry<'a>),
    /// Every existing entry has been emitted.
    EndOfLog,
}

pub fn build_filter(app: &App, arguments: FilterArguments) -> Result<Filter> {
    let derive_pseudonym = |identifier: &str| match app.read_replay_key()? {
        Some(replay_key) => Ok(replay_key.derive_pseudonym(identifier)),
        None => Err(Error::Invalid(format!("filtering by {identifier:?} requires replay.key, which is missing"))),
    };
    let mut filter = Filter { only_unfinished: arguments.status.as_deref() == Some("unfinished"), ..Filter::default() };
    let FilterArguments { agent, session, run, tool, kind, status, since, until } = arguments;
    let (session_key, session) =
        if session.as_ref().is_some_and(|session| session.contains(':')) { (session, None) } else { (None, session) };
    let conversation = session_key.as_deref().map(derive_pseudonym).transpose()?;
    filter.field_values.extend(conversation.map(|name| (field::CONVERSATION, name)));
    let outcome = status.filter(|_| !filter.only_unfinished);
    let kind = kind.map(|kind| kind.to_ascii_lowercase());
    let fields_by_selectivity = [
        (field::RUN, run),
        (field::SESSION, session),
        (field::OUTCOME, outcome),
        (field::TOOL, tool),
        (field::KIND, kind),
        (field::AGENT, agent),
    ];
    for (name, value) in fields_by_selectivity.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        filter.field_values.push((name, if is_public_id(&value) { value } else { derive_pseudonym(&value)? }));
    }
    let now = ZonedDateTime::now();
    filter.since = since.map(|input| time::parse_timestamp(&input, &now, DayBoundary::Start)).transpose()?;
    filter.until = until.map(|input| time::parse_timestamp(&input, &now, DayBoundary::End)).transpose()?;
    Ok(filter)
}

/// Skips entries below `next_seq`. With `follow`, continues across new segments, prunes and archives until `on_event`
/// fails.
pub fn list_entries(
    app: &App,
    filter: &Filter,
    mut next_seq: u64,
    follow: bool,
    mut on_event: impl FnMut(ListingEvent) -> Result<()>,
) -> Result<()> {
    // The hash of the log's first entry, and the end position of the last scan.
    let mut cursor = None;
    loop {
        on_event(ListingEvent::Begin)?;
        let reader = app.open_reader()?;
        if reader.files().is_empty() && !follow {
            return Err(app.build_missing_log_error());
        }
        let first_entry = reader.read_entry_at(0)?;
        let first_hash = first_entry.as_ref().map(|entry| entry.this_hash);
        let position = match cursor {
            Some((hash, position)) if hash == first_hash && position <= reader.end_position() => position,
            _ => {
                let is_new_chain = cursor.is_some() && first_entry.is_none_or(|entry| entry.seq <= 1);
                next_seq = if is_new_chain { 0 } else { next_seq };
                filter.find_start_position(&reader)?.max(if next_seq > 0 {
                    reader.find_position_by_seq(next_seq)?
                } else {
                    0
                })
            }
        };
        let min_seq = next_seq;
        let end = filter.scan_entries(&reader, position, |entry| {
            next_seq = next_seq.max(entry.seq + 1);
            if entry.seq < min_seq { Ok(()) } else { on_event(ListingEvent::Entry(entry)) }
        })?;
        on_event(ListingEvent::EndOfLog)?;
        if !follow {
            return Ok(());
        }
        cursor = Some((first_hash, end));
        std::thread::sleep(POLL_INTERVAL);
    }
}
