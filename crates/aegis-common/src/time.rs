//! Formats timestamps for the log, and parses times that users enter.

use jiff::fmt::temporal::DateTimePrinter;
use jiff::{Span, Timestamp, ZonedDateTime, civil};

use crate::error::{Error, Result};

/// UTC with exactly three decimals, as JavaScript prints it. Such strings sort in time order.
pub fn format_timestamp(timestamp: Timestamp) -> String {
    DateTimePrinter::new().precision(Some(3)).timestamp_to_string(&timestamp)
}

/// Which end of the day a date without a time resolves to.
#[derive(Clone, Copy)]
pub enum DayBoundary {
    Start,
    End,
}

/// Reads an age (`2h`, `3 days ago`), a local date or time (`2027-01-02`, `yesterday`) or RFC 3339.
pub fn parse_timestamp(input: &str, now: &ZonedDateTime, boundary: DayBoundary) -> Result<Timestamp> {
    parse_lowercase_input(&input.trim().to_ascii_lowercase(), now, boundary).ok_or_else(|| {
        Error::Invalid(format!(
            "{input:?} is not a time, or is ambiguous; write an age (2h, 3d), a date (2027-01-02) or a \
             date and time (2027-01-02T15:04:05Z)"
        ))
    })
}

/// Like [`parse`], for irreversible operations: `6m` is rejected, because it may mean months or minutes.
pub fn parse_cutoff(input: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    if input.split(|character: char| !character.is_ascii_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err(Error::Invalid(format!("{input:?} could be months or minutes; write the unit as mo or min")));
    }
    parse_timestamp(input, now, DayBoundary::Start)
}

fn parse_lowercase_input(input: &str, now: &ZonedDateTime, boundary: DayBoundary) -> Option<Timestamp> {
    let resolve_local_time =
        |datetime: civil::DateTime| Some(now.time_zone().to_zoned_datetime(datetime).ok()?.timestamp());
    let resolve_date = |date: civil::Date| match boundary {
        DayBoundary::Start => resolve_local_time(date.into()),
        DayBoundary::End => resolve_local_time(date.to_datetime(civil::Time::MAX)),
    };
    let parse_date = |format| civil::Date::strptime(format, input).ok().filter(|date| date.year() >= 1970);
    match input {
        "now" => Some(now.timestamp()),
        "today" => resolve_date(now.date()),
        "yesterday" => resolve_date(now.date().yesterday().ok()?),
        _ => (input.parse().ok())
            .or_else(|| resolve_date(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"].into_iter().find_map(parse_date)?))
            .or_else(|| resolve_local_time(input.parse().ok()?))
            .or_else(|| Some(now.checked_sub(input.parse::<Span>().ok()?.abs()).ok()?.timestamp())),
    }
}

/// The current time in UTC, to the second.
pub fn format_current_second() -> String {
    format!("{:.0}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    fn parse_input_at_noon(input: &str, boundary: DayBoundary) -> Result<String> {
        let now = "2027-01-02T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::fixed(offset(2)));
        parse_timestamp(input, &now, boundary).map(format_timestamp)
    }

    #[test]
    fn parses_ages_dates_and_times() {
        for (input, expected) in [
            ("2h", "2027-01-02T10:00:00.000Z"),
            (" 90M ", "2027-01-02T10:30:00.000Z"),
            ("3 days ago", "2026-12-30T12:00:00.000Z"),
            ("1w", "2026-12-26T12:00:00.000Z"),
            ("2027-01-02", "2027-01-01T22:00:00.000Z"),
            ("2027/1/2", "2027-01-01T22:00:00.000Z"),
            ("Yesterday", "2026-12-31T22:00:00.000Z"),
            ("2027-01-02 09:30", "2027-01-02T07:30:00.000Z"),
            ("2027-01-02T09:30:00.5-01:00", "2027-01-02T10:30:00.500Z"),
            ("2027-01-02T09:30:00Z", "2027-01-02T09:30:00.000Z"),
        ] {
            assert_eq!(parse_input_at_noon(input, DayBoundary::Start).unwrap(), expected, "{input}");
        }
        assert_eq!(parse_input_at_noon("2027-01-02", DayBoundary::End).unwrap(), "2027-01-02T21:59:59.999Z");
    }

    #[test]
    fn rejects_ambiguous_input() {
        for input in ["01/02/2027", "01/02/03", "01-02-03", "5", "", "2027-13-01"] {
            assert!(parse_input_at_noon(input, DayBoundary::Start).is_err(), "{input}");
        }
    }
}
