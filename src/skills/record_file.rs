//! Appends to `logs.ndjson`, so that repeating an interrupted append duplicates nothing.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs;

/// Returns the file's length, and a newline if its last line lacks one.
pub fn read_tail_state(path: &Path) -> Result<(u64, String)> {
    let read_tail = || {
        let (mut file, mut last_byte) = (std::fs::File::open(path)?, Vec::new());
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(1)))?;
        file.read_to_end(&mut last_byte)?;
        Ok((length, if matches!(last_byte[..], [] | [b'\n']) { "" } else { "\n" }.into()))
    };
    Ok(read_tail().with_io_context("read", path).ignore_not_found()?.unwrap_or_default())
}

/// Appends the part of `lines` that an earlier attempt, which began at `offset`, did not write.
pub fn append_lines_once(path: &Path, offset: u64, lines: &[u8]) -> Result<()> {
    let append_lines = || {
        let (mut file, mut existing_bytes) =
            (fs::create_private_open_options().read(true).append(true).create(true).open(path)?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        (&file).take(lines.len() as u64).read_to_end(&mut existing_bytes)?;
        match lines.strip_prefix(&existing_bytes[..]) {
            Some(rest) => file.write_all(rest)?,
            None => {
                file.write_all(&[if existing_bytes.ends_with(b"\n") { &b""[..] } else { b"\n" }, lines].concat())?
            }
        }
        file.sync_all()
    };
    append_lines().with_io_context("append to", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_interrupted_at_any_byte_is_completed_without_duplicates() {
        let directory = tempfile::tempdir().unwrap();
        let (path, expected) = (directory.path().join("log"), b"old\none\ntwo\n");
        for length in 4..=expected.len() {
            std::fs::write(&path, &expected[..length]).unwrap();
            append_lines_once(&path, 4, &expected[4..]).unwrap();
            assert_eq!(std::fs::read(&path).unwrap(), expected);
        }
    }
}
