//! The signed log: a hash chain of Ed25519-signed JSON lines under a Merkle checkpoint. `docs/format.md` defines it.
//!
//! This crate holds no private key and writes no file; `aegis-signer` does both. Reading order:
//!
//! 1. The format: `entry` (one line), `tree` (RFC 6962), `checkpoint`, `keys`, `handover` (key rotation), and `chain`,
//!    which decides whether an entry may come next.
//! 2. Unverified file access: `files`, `reader`, `seek` and `filter`.
//! 3. Verification: `verify`, then `query`, which adds the checkpoints and returns entries only if they verify.
//!    `proof` verifies a single entry. `tail` and `anchors` verify only from the last mark on.
//! 4. The signer's input: `event`, which becomes a `record`. Digests use `canonical`, `redact` and `replay_key`.

pub mod anchors;
pub mod canonical;
pub mod chain;
pub mod checkpoint;
pub mod damage;
pub mod entry;
pub mod event;
pub mod field;
mod files;
pub mod filter;
pub mod handover;
pub mod keys;
mod kind;
pub mod open_calls;
pub mod proof;
pub mod query;
mod reader;
pub mod record;
pub mod redact;
pub mod replay_key;
mod seek;
pub mod tail;
pub mod tree;
pub mod verify;
pub mod witness;

pub use entry::Entry;
pub use files::LogPath;
pub use kind::EntryKind;
pub use reader::{Position, Reader};
pub use record::{DigestMode, Record, is_public_id};
