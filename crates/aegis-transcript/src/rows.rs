//! Parses the host's stored messages into tool requests and results.
//!
//! Arguments and results remain JSON text, because they may contain lone surrogates.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

/// Far above the item count of a realistic transcript of the maximum size. It bounds the memory used by tiny items.
pub const MAX_ITEMS: usize = 500_000;
const NESTED_CALL_TYPE: &str = "openclaw.nested-tool.v1";

/// A JSON string in which a lone surrogate becomes U+FFFD instead of an error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LossyString(pub String);

/// One stored message.
pub struct Row<'a> {
    pub run: Option<String>,
    /// Milliseconds since the Unix epoch, or 0 if the message has no timestamp.
    pub timestamp_ms: i64,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    /// An assistant message. If `is_aborted`, the host discarded it, so its calls may never have run.
    Requests {
        requests: Vec<Request<'a>>,
        is_aborted: bool,
    },
    Reply(Reply<'a>),
    /// A call made from inside another one, stored as one row.
    Nested(Request<'a>, Reply<'a>),
    User,
    Other,
}

pub struct Request<'a> {
    pub id: String,
    pub tool: String,
    pub args: &'a RawValue,
}

#[derive(Clone)]
pub struct Reply<'a> {
    pub id: String,
    pub tool: String,
    pub content: &'a RawValue,
    pub details: Option<&'a RawValue>,
    pub is_error: bool,
    pub timestamp_ms: i64,
}

/// Requests that have no result yet. Signing and replay both pair rows through this type.
pub struct PendingRequests<T> {
    run: Option<String>,
    queues_by_id: HashMap<String, VecDeque<T>>,
}

impl<'a> Row<'a> {
    pub fn parse(message: &'a RawValue) -> serde_json::Result<Self> {
        let message: Message = serde_json::from_str(message.get())?;
        let timestamp_ms =
            message.timestamp.and_then(|raw_value| raw_value.get().parse::<f64>().ok()).unwrap_or(0.0) as i64;
        let mut run = message.host.and_then(|host| host.run_id);
        let body = match message.role.0.as_str() {
            "assistant" => Body::Requests {
                requests: parse_requests(message.content)?,
                is_aborted: message
                    .stop_reason
                    .is_some_and(|reason| matches!(&*reason.0, "aborted" | "error" | "length")),
            },
            "toolResult" => Body::Reply(Reply {
                id: message.tool_call_id.ok_or_else(|| de::Error::missing_field("toolCallId"))?.0,
                tool: message.tool_name.unwrap_or_default().0,
                content: message.content.unwrap_or(RawValue::NULL),
                details: message.details,
                is_error: message.is_error.unwrap_or(false),
                timestamp_ms,
            }),
            "custom" if message.custom_type.is_some_and(|kind| kind.0 == NESTED_CALL_TYPE) => {
                let nested_call: NestedCall = serde_json::from_str(message.details.unwrap_or(RawValue::NULL).get())?;
                let (id, tool) = (nested_call.tool_call_id.0, nested_call.tool_name.0);
                let NestedResult { content, details } = nested_call.result;
                run = nested_call.run_id;
                Body::Nested(
                    Request { id: id.clone(), tool: tool.clone(), args: nested_call.input.unwrap_or(RawValue::NULL) },
                    Reply { id, tool, content, details, is_error: nested_call.is_error, timestamp_ms },
                )
            }
            "user" => Body::User,
            _ => Body::Other,
        };
        Ok(Self { run: run.map(|run| run.0), timestamp_ms, body })
    }
}

fn parse_requests(content: Option<&RawValue>) -> serde_json::Result<Vec<Request<'_>>> {
    let Some(content) = content.filter(|content| !content.get().starts_with('"')) else { return Ok(Vec::new()) };
    let mut requests = Vec::new();
    visit_array_items(content, |block: Block| {
        if matches!(&*block.kind.0, "toolCall" | "toolUse" | "functionCall") {
            requests.push(Request {
                id: block.id.unwrap_or_default().0,
                tool: block.name.unwrap_or_default().0,
                args: block.arguments.or(block.input).unwrap_or(RawValue::NULL),
            });
        }
    })?;
    Ok(requests)
}

/// Calls `visit_item` for each item of `array`. Fails if there are more than [`MAX_ITEMS`].
pub fn visit_array_items<'a, T: Deserialize<'a>>(
    array: &'a RawValue,
    visit_item: impl FnMut(T),
) -> serde_json::Result<()> {
    struct ItemVisitor<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(T)> de::Visitor<'de> for ItemVisitor<T, F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
            for _ in 0..=MAX_ITEMS {
                let Some(item) = items.next_element()? else { return Ok(()) };
                self.0(item);
            }
            Err(de::Error::custom(format_limit_message()))
        }
    }

    array.deserialize_seq(ItemVisitor(visit_item, PhantomData))
}

pub fn format_limit_message() -> String {
    format!("the input is over the limit of {MAX_ITEMS} messages, calls or records, so it must be split")
}

impl Reply<'_> {
    /// The JSON text that a `stored` entry signs.
    pub fn to_stored_form(&self) -> String {
        let (content, details) = (self.content.get(), self.details.unwrap_or(RawValue::NULL).get());
        let (is_error, tool) = (self.is_error, serde_json::Value::from(self.tool.as_str()));
        let suffix = format!(r#","isError":{is_error},"toolName":{tool}}}"#);
        // Unlike `format!`, `concat` allocates the exact size, which matters for a large result.
        [r#"{"content":"#, content, r#","details":"#, details, &suffix].concat()
    }

    /// The JSON text that the signer's hook received, provided that the host stored it unchanged.
    pub fn to_hook_form(&self) -> String {
        match self.details {
            Some(details) => format!(r#"{{"content":{},"details":{details}}}"#, self.content),
            None => format!(r#"{{"content":{}}}"#, self.content),
        }
    }

    pub fn get_detail<T: de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        get_member(self.details?, name)
    }

    pub fn get_exit_code(&self) -> Option<i64> {
        self.get_detail("exitCode")
    }

    /// Whether the host synthesized this result for a call that never returned.
    pub fn is_placeholder(&self) -> bool {
        self.is_error && self.get_detail::<String>("reason").is_some_and(|reason| reason == "missing_tool_result")
    }
}

/// The member `name` of `object`, if it exists and deserializes as `T`.
pub fn get_member<T: de::DeserializeOwned>(object: &RawValue, name: &str) -> Option<T> {
    struct MemberVisitor<'n>(&'n str);

    impl<'de> de::Visitor<'de> for MemberVisitor<'_> {
        type Value = Option<&'de RawValue>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            let mut last_match = None;
            while let Some((name, value)) = members.next_entry::<LossyString, &RawValue>()? {
                last_match = if name.0 == self.0 { Some(value) } else { last_match };
            }
            Ok(last_match)
        }
    }

    serde_json::from_str(object.deserialize_map(MemberVisitor(name)).ok()??.get()).ok()
}

impl<T> Default for PendingRequests<T> {
    fn default() -> Self {
        Self { run: None, queues_by_id: HashMap::new() }
    }
}

impl<T> PendingRequests<T> {
    /// Adds the `requests` of one message. They replace those of another run, and earlier ones with the same id.
    pub fn add_requests(&mut self, run: &Option<String>, requests: Vec<(String, T)>) {
        if requests.is_empty() {
            return;
        }
        if self.run != *run {
            *self = Self { run: run.clone(), queues_by_id: HashMap::new() };
        }
        for (id, _) in &requests {
            self.queues_by_id.remove(id);
        }
        for (id, request) in requests {
            self.queues_by_id.entry(id).or_default().push_back(request);
        }
    }

    /// Removes the oldest request with `id`. The host stores results in the order of their requests.
    pub fn take_request(&mut self, id: &str) -> Option<T> {
        let queue = self.queues_by_id.get_mut(id)?;
        let request = queue.pop_front();
        if queue.is_empty() {
            self.queues_by_id.remove(id);
        }
        request
    }
}

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct LossyStringVisitor;

        impl de::Visitor<'_> for LossyStringVisitor {
            type Value = LossyString;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<LossyString, E> {
                Ok(LossyString(String::from_utf8_lossy(bytes).into_owned()))
            }
        }

        deserializer.deserialize_bytes(LossyStringVisitor)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a message")]
struct Message<'a> {
    role: LossyString,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    details: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    tool_call_id: Option<LossyString>,
    tool_name: Option<LossyString>,
    is_error: Option<bool>,
    custom_type: Option<LossyString>,
    stop_reason: Option<LossyString>,
    #[serde(rename = "__openclaw")]
    host: Option<HostMetadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostMetadata {
    run_id: Option<LossyString>,
}

#[derive(Deserialize)]
#[serde(expecting = "a block of content")]
struct Block<'a> {
    #[serde(rename = "type", default)]
    kind: LossyString,
    id: Option<LossyString>,
    name: Option<LossyString>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "the details of a nested call")]
struct NestedCall<'a> {
    run_id: Option<LossyString>,
    tool_call_id: LossyString,
    tool_name: LossyString,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    result: NestedResult<'a>,
    is_error: bool,
}

#[derive(Deserialize)]
struct NestedResult<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
    details: Option<&'a RawValue>,
}
