//! Query, record and decide. The writer is private to this file, and no query opens it.

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_log::anchors::Anchors;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::event::{Decision, Event, Observation};
use aegis_log::query::{Accumulator, LogSource, Query, QueryResult};
use aegis_signer::{DecisionResult, PrivateKey, Writer, WriterConfig};

use super::state::App;
use crate::host::authorization::Authorization;

const DEFAULT_SEGMENT_MEGABYTES: f64 = 256.0;

/// Query.
impl App {
    pub fn query<A: Accumulator>(&self, query: &Query, accumulator: A) -> Result<QueryResult<A>> {
        let source = LogSource {
            path: self.log_path.clone(),
            key: self.read_public_key()?,
            witnesses: self.load_witnesses()?.into_iter().map(|witness| witness.key).collect(),
            requires_checkpoint: self.has_local_private_key(),
        };
        source.run_query(query, accumulator)
    }

    /// The anchors of this log or, while it has none, those that it will inherit.
    pub fn read_anchors(&self) -> Result<Anchors> {
        let anchors = self.read_signed_anchors()?;
        let inherited_chain = if anchors.is_empty() { self.find_inheritable_chain()? } else { None };
        Ok(inherited_chain.map_or(anchors, |chain| chain.anchors))
    }

    /// The trusted key is the public half of the signing key, so a wrong `public.key` invalidates no approval.
    pub(super) fn read_signed_anchors(&self) -> Result<Anchors> {
        let load_key = || Ok(PrivateKey::read(&self.keys.private_key).ignore_not_found()?.map(|key| key.public_key()));
        self.anchor_reader.read(&self.log_path, load_key)
    }
}

/// Record. The first use creates the keys and the log.
impl App {
    /// For hooks; see `Writer::submit_event`.
    pub fn submit_event(&self, event: Event) -> Result<Option<u64>> {
        Ok(self.get_or_create_writer()?.submit_event(event))
    }

    pub fn record_event(&self, event: Event) -> Result<u64> {
        self.get_or_create_writer()?.record(event)
    }

    pub fn record_observation(&self, observation: Observation) -> Result<()> {
        self.inherit_anchors()?;
        self.get_or_create_writer()?.record_observation(observation)
    }

    /// Recovers from a crash, writes the backlog, and returns the checkpoint. A broken log has none.
    pub fn flush(&self) -> Result<Option<Checkpoint>> {
        self.get_or_create_writer()?.flush()
    }
}

/// Decide.
impl App {
    pub fn record_decision(&self, decision: Decision, authorization: Option<Authorization>) -> Result<DecisionResult> {
        if decision.requires_authorization() && authorization.is_none() {
            return Err(Error::Internal("`authorization` is None for a decision that requires the owner".into()));
        }
        if !matches!(decision, Decision::Inherit { .. }) {
            self.inherit_anchors()?;
        }
        self.get_or_create_writer()?.apply_decision(decision)
    }

    fn get_or_create_writer(&self) -> Result<&Writer> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let segment_megabytes = self.settings.get("segmentMegabytes")?.unwrap_or(DEFAULT_SEGMENT_MEGABYTES);
        let config = WriterConfig {
            path: self.log_path.clone(),
            keys: self.keys.clone(),
            digest_mode: self.settings.get("digests")?.unwrap_or_default(),
            segment_bytes: ((segment_megabytes * f64::from(1 << 20)) as u64).max(1),
        };
        Ok(self.writer.get_or_init(|| Writer::new(config, self.warn.clone())))
    }
}
