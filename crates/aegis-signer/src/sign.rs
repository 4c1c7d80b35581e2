//! Everything that the private key signs: entries, checkpoints and handovers.

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::time;
use aegis_log::chain::Chain;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::entry::MAX_LINE_BYTES;
use aegis_log::handover::{Handover, format_statement};
use aegis_log::record::FieldValue;
use aegis_log::{DigestMode, Entry, Record, canonical, field};
use base64::prelude::*;

use crate::keys::{Keys, PrivateKey};

/// Signs `record` as the next entry, and appends its line to `output`.
pub fn sign_next_entry(
    chain: &mut Chain,
    record: Record,
    keys: &Keys,
    digest_mode: DigestMode,
    output: &mut Vec<u8>,
) -> Result<u64> {
    let record = if chain.is_mark_due() { add_mark_fields(chain, record) } else { record };
    let line = sign_record(record, chain.next_seq, chain.last_hash, keys, digest_mode)?;
    let seq = chain.next_seq;
    Entry::parse(&line)
        .and_then(|entry| chain.apply_entry(&entry).ok())
        .ok_or_else(|| Error::Invalid(format!("the record for seq {seq} is not a valid entry")))?;
    output.extend_from_slice(&line);
    output.push(b'\n');
    Ok(seq)
}

fn add_mark_fields(chain: &mut Chain, record: Record) -> Record {
    let anchors = serde_json::to_string(&chain.anchors).ok().filter(|_| !chain.anchors.is_empty());
    chain.origin = Some(chain.origin());
    record
        .with_text(field::MARK_KEY, chain.key)
        .with_text(field::MARK_ORIGIN, chain.origin())
        .with_integer(field::MARK_SIZE, chain.size())
        .with_text(field::MARK_TREE, chain.tree.encode())
        .with_text(field::MARK_LATEST, &chain.latest_timestamp)
        .with_optional_field(anchors, |record, anchors| record.with_text(field::MARK_ANCHORS, anchors))
        .with_optional_field(chain.handovers_seq, |record, seq| record.with_integer(field::MARK_HANDOVERS, seq))
        .with_optional_field(chain.break_seq, |record, seq| record.with_integer(field::MARK_BROKEN, seq))
}

pub fn sign_checkpoint(chain: &Chain, key: &PrivateKey) -> Checkpoint {
    Checkpoint::new(&chain.origin(), &chain.tree, &key.public_key(), |body| key.sign(body))
}

/// The handover for the next entry of `chain`.
pub fn sign_handover(chain: &Chain, from: &PrivateKey, to: &PrivateKey) -> Handover {
    let (seq, prev_hash) = (chain.next_seq, chain.last_hash);
    let statement = format_statement(seq, prev_hash, &from.public_key(), &to.public_key());
    let [from_signature, to_signature] = [from, to].map(|key| BASE64_STANDARD.encode(key.sign(statement.as_bytes())));
    Handover { seq, prev_hash, from: from.public_key(), to: to.public_key(), from_signature, to_signature }
}

/// The signed line, without its newline.
fn sign_record(record: Record, seq: u64, prev_hash: Digest, keys: &Keys, digest_mode: DigestMode) -> Result<Vec<u8>> {
    const ZERO_DIGEST: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
    let (prev_hash, ts) = (String::from(prev_hash), time::format_timestamp(record.timestamp));
    let is_salted = digest_mode == DigestMode::Salted
        && record.fields.iter().any(|(_, value)| matches!(value, FieldValue::Salted(_)));
    let record = (record.with_default_text(field::AGENT, "").with_default_text(field::TOOL, ""))
        .with_default_text(field::ARGS_HASH, ZERO_DIGEST)
        .with_default_text(field::RESULT_HASH, ZERO_DIGEST)
        .with_text(field::PREV_HASH, &prev_hash)
        .with_optional_field(is_salted.then(|| keys.replay_key.id()), |record, id| record.with_text(field::SALT, id))
        .with_integer(field::SEQ, seq)
        .with_text(field::TS, &ts)
        .with_integer(field::VERSION, field::FORMAT_VERSION);

    let mut line = Vec::with_capacity(2048);
    for (name, value) in record.fields {
        for part in [if line.is_empty() { "{\"" } else { ",\"" }, name, "\":"] {
            line.extend_from_slice(part.as_bytes());
        }
        let text = match value {
            FieldValue::Int(number) => {
                line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                continue;
            }
            FieldValue::Text(text) => text,
            FieldValue::Salted(digest) if !is_salted => String::from(digest).into(),
            FieldValue::Salted(digest) => {
                String::from(keys.replay_key.derive_salt(&prev_hash, &ts, name).salt_digest(&digest)).into()
            }
            FieldValue::Pseudonym(private_name) => keys.replay_key.derive_pseudonym(&private_name).into(),
        };
        canonical::write_string(&mut line, &text);
    }
    line.push(b'}');
    let (this_hash, signature) = (Digest::hash_parts(&[prev_hash.as_bytes(), &line]), keys.private_key.sign(&line));
    aegis_log::entry::append_hash_and_signature(&mut line, this_hash, &signature);
    if line.len() > MAX_LINE_BYTES {
        return Err(Error::Limit(format!("an entry of {} bytes is over the limit of 1 MiB", line.len())));
    }
    Ok(line)
}
