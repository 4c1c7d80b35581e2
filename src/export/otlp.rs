//! Entries as an OTLP `ExportLogsServiceRequest` in JSON. Each record's body is the signed line.

use std::borrow::Cow;

use aegis_log::event::Outcome;
use aegis_log::{Entry, EntryKind, field};
use serde::Serialize;
use serde_json::json;

use super::batch::ExportBatch;

const SEVERITY_INFO: (u8, &str) = (9, "INFO");
const SEVERITY_WARN: (u8, &str) = (13, "WARN");
const SEVERITY_ERROR: (u8, &str) = (17, "ERROR");

const TEXT_ATTRIBUTES: [(&str, &str); 7] = [
    ("gen_ai.agent.id", field::AGENT),
    ("gen_ai.conversation.id", field::SESSION),
    ("gen_ai.tool.name", field::TOOL),
    ("gen_ai.tool.call.id", field::CALL),
    ("aegis.run", field::RUN),
    ("aegis.outcome", field::OUTCOME),
    ("aegis.path", "path"),
];
const INTEGER_ATTRIBUTES: [(&str, &str); 3] =
    [("aegis.seq", field::SEQ), ("aegis.duration_ms", field::DURATION_MS), ("process.exit.code", field::EXIT_CODE)];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LogRecord<'a> {
    /// OTLP encodes 64-bit numbers as strings, and reads 0 as unknown.
    time_unix_nano: String,
    severity_number: u8,
    severity_text: &'static str,
    event_name: String,
    body: AnyValue<'a>,
    attributes: Vec<Attribute<'a>>,
}

#[derive(Serialize)]
struct Attribute<'a> {
    key: &'static str,
    value: AnyValue<'a>,
}

#[derive(Serialize)]
enum AnyValue<'a> {
    #[serde(rename = "stringValue")]
    Text(Cow<'a, str>),
    #[serde(rename = "intValue")]
    Integer(String),
}

/// One line of JSON, without a newline.
pub fn encode_request(batch: &ExportBatch) -> Vec<u8> {
    let mut records: Vec<_> = batch.entries.iter().map(to_log_record).collect();
    records.extend(batch.checkpoint.iter().map(|checkpoint| LogRecord {
        time_unix_nano: jiff::Timestamp::now().as_nanosecond().to_string(),
        severity_number: SEVERITY_INFO.0,
        severity_text: SEVERITY_INFO.1,
        event_name: "aegis.checkpoint".into(),
        body: AnyValue::Text(checkpoint.to_string().into()),
        attributes: vec![build_integer_attribute("aegis.checkpoint.size", checkpoint.size)],
    }));
    let mut resource = vec![build_text_attribute("service.name", "openclaw-aegis-signer")];
    resource.extend(batch.origin.as_deref().map(|origin| build_text_attribute("aegis.log.origin", origin)));
    let (resource, scope) =
        (json!({ "attributes": resource }), json!({ "name": "aegis", "version": env!("CARGO_PKG_VERSION") }));
    // Serializes `records` directly into `output`; `json!` would first copy them into a `Value`.
    let mut output =
        format!(r#"{{"resourceLogs":[{{"resource":{resource},"scopeLogs":[{{"scope":{scope},"logRecords":"#)
            .into_bytes();
    serde_json::to_writer(&mut output, &records).expect("strings and numbers always serialize");
    output.extend(b"}]}]}");
    output
}

fn to_log_record<'a>(entry: &'a Entry) -> LogRecord<'a> {
    let kind = entry.kind();
    let failure = Outcome::from_entry(entry).filter(|outcome| outcome.is_failure());
    let mut attributes = vec![build_text_attribute("log.record.uid", String::from(entry.this_hash))];
    let texts = TEXT_ATTRIBUTES.iter().filter_map(|&(key, name)| Some((key, entry.get_text(name)?)));
    attributes
        .extend(texts.filter(|(_, value)| !value.is_empty()).map(|(key, value)| build_text_attribute(key, value)));
    attributes.extend(
        INTEGER_ATTRIBUTES
            .iter()
            .filter_map(|&(key, name)| Some(build_integer_attribute(key, entry.get_integer(name)?))),
    );
    attributes.extend(
        matches!(kind, Some(EntryKind::Start | EntryKind::Tool))
            .then(|| build_text_attribute("gen_ai.operation.name", "execute_tool")),
    );
    attributes.extend(failure.map(|outcome| build_text_attribute("error.type", outcome.name())));
    let (severity_number, severity_text) = match kind {
        Some(EntryKind::Break | EntryKind::Lost) => SEVERITY_ERROR,
        Some(EntryKind::Recovery | EntryKind::Drift) => SEVERITY_WARN,
        _ if failure.is_some() => SEVERITY_WARN,
        _ => SEVERITY_INFO,
    };
    let nanoseconds = entry.parse_time().and_then(|timestamp| u64::try_from(timestamp.as_nanosecond()).ok());
    LogRecord {
        time_unix_nano: nanoseconds.unwrap_or(0).to_string(),
        severity_number,
        severity_text,
        event_name: format!("aegis.{}", entry.kind_name()),
        body: AnyValue::Text(entry.line().into()),
        attributes,
    }
}

fn build_text_attribute<'a>(key: &'static str, value: impl Into<Cow<'a, str>>) -> Attribute<'a> {
    Attribute { key, value: AnyValue::Text(value.into()) }
}

fn build_integer_attribute(key: &'static str, value: impl ToString) -> Attribute<'static> {
    Attribute { key, value: AnyValue::Integer(value.to_string()) }
}
