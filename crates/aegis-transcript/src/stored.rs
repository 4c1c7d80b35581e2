//! Builds the `stored` entries, which sign calls in the form in which the host stored them.

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_log::event::{Call, Event, StoredCall, StoredForm};
use serde::Deserialize;

use crate::replay::ReplayFinding;
use crate::rows::{Body, PendingRequests, Reply, Row};
use crate::signed::hash_call_part;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionIdentity {
    pub agent_id: String,
    pub session_key: String,
    pub session_id: String,
}

/// Holds the stored requests that have no result yet. They are hashed before their tools run, so a tool cannot rewrite
/// its own request.
#[derive(Default)]
pub struct StoredEventBuilder(PendingRequests<(String, Digest)>);

impl StoredEventBuilder {
    /// Returns an event if the row completes a call. `earlier_count` is the number of results stored before it.
    pub fn add_row(
        &mut self,
        session: &SessionIdentity,
        Row { run, body, .. }: Row,
        prior_result_count: u64,
    ) -> Result<Option<Event>> {
        let ((tool, args), reply) = match body {
            Body::Requests { requests, .. } => {
                let hashed_requests = requests.into_iter().map(|request| {
                    let args = hash_call_part(request.args.get(), &request.id)?;
                    Ok((request.id, (request.tool, args)))
                });
                self.0.add_requests(&run, hashed_requests.collect::<Result<_>>()?);
                return Ok(None);
            }
            Body::Reply(reply) => (self.0.take_request(&reply.id).unwrap_or((reply.tool.clone(), Digest::ZERO)), reply),
            Body::Nested(request, reply) => ((request.tool, hash_call_part(request.args.get(), &request.id)?), reply),
            Body::User | Body::Other => return Ok(None),
        };
        build_event(session, run, (tool, args), &reply, StoredForm::Original { prior_result_count }).map(Some)
    }
}

/// Builds events for the valid shortened copies in `findings`, so that they replay without their originals.
pub fn build_truncation_events(session: &SessionIdentity, findings: &[ReplayFinding]) -> Result<Vec<Event>> {
    let stored_calls =
        findings.iter().filter_map(|finding| Some((finding, finding.signed_data?.stored_entry.as_ref()?)));
    let copies = stored_calls
        .flat_map(|(finding, stored_entry)| finding.unsigned_copies.iter().map(move |copy| (stored_entry, copy)));
    copies
        .map(|(stored_entry, copy)| {
            let form = StoredForm::Truncated { original_seq: stored_entry.seq };
            build_event(session, stored_entry.run.clone(), (stored_entry.tool.clone(), Digest::ZERO), copy, form)
        })
        .collect()
}

/// The part of `message` that `result_hash` covers in a `stored` entry, or `None` if `message` holds no result.
pub fn extract_signed_part(message: &str) -> Option<String> {
    match serde_json::from_str(message).and_then(Row::parse).ok()?.body {
        Body::Reply(reply) | Body::Nested(_, reply) => Some(reply.to_stored_form()),
        _ => None,
    }
}

fn build_event(
    session: &SessionIdentity,
    run: Option<String>,
    (tool, args): (String, Digest),
    reply: &Reply,
    form: StoredForm,
) -> Result<Event> {
    let call = Call {
        tool,
        agent: session.agent_id.clone(),
        session: session.session_id.clone(),
        session_key: session.session_key.clone(),
        run: run.unwrap_or_default(),
        id: reply.id.clone(),
        args,
    };
    Ok(Event::StoredCall(StoredCall {
        call,
        result: hash_call_part(&reply.to_stored_form(), &reply.id)?,
        row_timestamp_ms: reply.timestamp_ms,
        form,
    }))
}
