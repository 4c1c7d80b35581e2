//! The private key, the writer with its crash recovery, and the witness client. `aegis-log` defines the format.
//!
//! Reading order:
//!
//! 1. `keys` and `key_files`, then `sign`, which has every use of the private key.
//! 2. `tail`: appends under the lock. `tail::open` recovers from a crash, and records tampering as a `break` entry.
//! 3. `writer`: the public interface. `state` takes the lock, `flush_loop` writes the backlog, `checkpoint` signs
//!    checkpoints, and `decide` applies approvals, key rotation and pruning.
//! 4. `archive` replaces a chain, and `witness` requests cosignatures.
//!
//! `tests` covers crash recovery, and the verifier of `aegis-log`, whose tests need a private key.

mod archive;
mod config;
mod key_files;
mod keys;
mod sign;
mod tail;
#[cfg(test)]
mod tests;
pub mod witness;
mod writer;

pub use config::{WarningHandler, WriterConfig};
pub use key_files::KeyFiles;
pub use keys::PrivateKey;
pub use writer::{DecisionResult, Writer};
