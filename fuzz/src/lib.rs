//! Shared fixtures of the fuzz targets. `scripts/fuzz.sh` runs them.

use std::path::Path;
use std::sync::LazyLock;

use aegis_log::keys::PublicKey;
use tempfile::TempDir;

/// The log that the seeds are taken from, and its key.
pub const LOG: &str = include_str!("../../__test__/log/format-1/audit-log.jsonl");
pub static KEY: LazyLock<PublicKey> =
    LazyLock::new(|| PublicKey::from_hex("8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c").unwrap());

/// Splits `data` at zero bytes, writes one part to the file of each of `names`, and returns their directory.
pub fn write_input_files(names: &[&str], data: &[u8]) -> &'static Path {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let mut parts = data.splitn(names.len(), |byte| *byte == 0);
    for name in names {
        std::fs::write(DIRECTORY.path().join(name), parts.next().unwrap_or_default()).unwrap();
    }
    DIRECTORY.path()
}
