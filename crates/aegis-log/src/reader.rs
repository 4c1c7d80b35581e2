//! A snapshot of a log's segments and active file, read as one sequence of lines. It verifies nothing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use memchr::memmem::{Finder, FinderRev};
use parking_lot::Mutex;

use crate::entry::{Entry, MAX_LINE_BYTES};
use crate::files::LogPath;

const MIN_READ_BYTES: usize = 16 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A byte offset into the concatenation of the files.
pub type Position = u64;

pub struct Reader {
    pub path: LogPath,
    files: Vec<LogFile>,
    /// Opened at once, because a rollover renames it. Segments are opened when they are read.
    active_file: Option<Mutex<File>>,
}

pub struct LogFile {
    pub path: PathBuf,
    pub range: Range<Position>,
}

pub struct Line<'a> {
    pub position: Position,
    /// Without the line end or a byte-order mark.
    pub bytes: &'a [u8],
    /// Whether the log ends before this line does.
    pub is_torn: bool,
}

impl Reader {
    /// A log that does not exist reads as empty.
    pub fn open(path: &LogPath) -> Result<Self> {
        loop {
            let segments = path.list_segments()?;
            let active_file =
                File::open(path.active_path()).with_io_context("read", path.active_path()).ignore_not_found()?;
            if segments != path.list_segments()? {
                continue;
            }
            let mut reader = Self { path: path.clone(), files: Vec::new(), active_file: None };
            for (_, segment) in segments {
                reader.add_file(&segment, segment.metadata())?;
            }
            if let Some(file) = active_file {
                reader.add_file(path.active_path(), file.metadata())?;
                reader.active_file = Some(Mutex::new(file));
            }
            return Ok(reader);
        }
    }

    fn add_file(&mut self, path: &Path, metadata: std::io::Result<std::fs::Metadata>) -> Result<()> {
        let metadata = metadata.with_io_context("read", path)?;
        if !metadata.is_file() {
            return Err(Error::Invalid(format!(
                "{} is not a regular file; specify the log file itself",
                path.display()
            )));
        }
        self.files
            .push(LogFile { path: path.into(), range: self.end_position()..self.end_position() + metadata.len() });
        Ok(())
    }

    pub fn end_position(&self) -> Position {
        self.files.last().map_or(0, |log_file| log_file.range.end)
    }

    /// The files, oldest first.
    pub fn files(&self) -> &[LogFile] {
        &self.files
    }

    /// The file that holds the byte at `position`.
    pub fn find_file_at(&self, position: Position) -> Option<&LogFile> {
        self.files.get(self.files.partition_point(|log_file| log_file.range.end <= position))
    }

    /// Appends up to `length` bytes to `buffer`, stopping at the end of a file.
    pub fn read(&self, position: Position, length: usize, buffer: &mut Vec<u8>) -> Result<usize> {
        let Some(log_file) = self.find_file_at(position) else { return Ok(0) };
        let length = (log_file.range.end - position).min(length as u64);
        buffer.reserve(length as usize);
        let mut read_from_file = |mut file: &File| {
            file.seek(SeekFrom::Start(position - log_file.range.start))?;
            file.take(length).read_to_end(buffer)
        };
        match self.active_file.as_ref().filter(|_| log_file.path == self.path.0) {
            Some(file) => read_from_file(&file.lock()),
            None => File::open(&log_file.path).and_then(|file| read_from_file(&file)),
        }
        .with_io_context("read", &log_file.path)
    }

    /// The non-blank lines from `position` on.
    pub fn read_lines(&self, position: Position) -> Lines<'_> {
        Lines {
            reader: self,
            buffer: Vec::new(),
            buffer_position: position,
            consumed_bytes: 0,
            read_size: MIN_READ_BYTES,
        }
    }

    /// The first entry from `position` on whose line holds `needle`.
    pub fn find_entry_containing(
        &self,
        position: Position,
        needle: &str,
    ) -> Result<Option<(Position, Entry<'static>)>> {
        let (mut lines, needle) = (self.read_lines(position), Finder::new(needle));
        while let Some(line) = lines.next_line_containing(&needle)? {
            if let Some(entry) = Entry::parse(line.bytes) {
                return Ok(Some((line.position, entry.into_owned())));
            }
        }
        Ok(None)
    }

    /// The position of the last occurrence of `needle` in `range`.
    pub fn rfind(&self, range: Range<Position>, needle: &[u8]) -> Result<Option<Position>> {
        let (finder, mut buffer, mut end) = (FinderRev::new(needle), Vec::new(), range.end);
        let mut length = MIN_READ_BYTES as u64;
        while let Some(log_file) = (end > range.start).then(|| self.find_file_at(end - 1)).flatten() {
            let start = end.saturating_sub(length).max(log_file.range.start).max(range.start);
            buffer.clear();
            self.read(start, ((end + needle.len() as u64 - 1).min(range.end) - start) as usize, &mut buffer)?;
            if let Some(offset) = finder.rfind(&buffer) {
                return Ok(Some(start + offset as u64));
            }
            (end, length) = (start, (length * 2).min(MAX_READ_BYTES as u64));
        }
        Ok(None)
    }

    /// The start of the line that contains `position`.
    pub fn find_line_start(&self, position: Position) -> Result<Position> {
        let file_start = self.find_file_at(position).or(self.files.last()).map_or(0, |log_file| log_file.range.start);
        Ok(self.rfind(file_start..position, b"\n")?.map_or(file_start, |newline_offset| newline_offset + 1))
    }

    /// The file that contains `position`, and the 1-based line number in it.
    pub fn find_line_number(&self, position: Position) -> Result<Option<(PathBuf, u64)>> {
        let Some(log_file) = self.find_file_at(position) else { return Ok(None) };
        let (mut line_number, mut buffer) = (1, Vec::new());
        for start in (log_file.range.start..position).step_by(MAX_READ_BYTES) {
            buffer.clear();
            self.read(start, (position - start).min(MAX_READ_BYTES as u64) as usize, &mut buffer)?;
            line_number += memchr::memchr_iter(b'\n', &buffer).count() as u64;
        }
        Ok(Some((log_file.path.clone(), line_number)))
    }
}

pub struct Lines<'r> {
    reader: &'r Reader,
    buffer: Vec<u8>,
    buffer_position: Position,
    consumed_bytes: usize,
    /// Grows, so that a seek reads little and a scan makes few calls.
    read_size: usize,
}

impl Lines<'_> {
    /// The start of the next line.
    pub fn position(&self) -> Position {
        self.buffer_position + self.consumed_bytes as u64
    }

    /// A line longer than `MAX_LINE_BYTES` is returned in chunks, none of which parses as an entry.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        self.find_next_line(None)
    }

    /// Skips to the next line that holds `needle`, many times faster than reading each line.
    pub fn next_line_containing(&mut self, needle: &Finder) -> Result<Option<Line<'_>>> {
        self.find_next_line(Some(needle))
    }

    fn find_next_line(&mut self, needle: Option<&Finder>) -> Result<Option<Line<'_>>> {
        loop {
            if let Some(needle) = needle {
                let remaining_bytes = &self.buffer[self.consumed_bytes..];
                let skipped_bytes = &remaining_bytes[..needle.find(remaining_bytes).unwrap_or(remaining_bytes.len())];
                self.consumed_bytes +=
                    memchr::memrchr(b'\n', skipped_bytes).map_or(0, |newline_offset| newline_offset + 1);
            }
            let (start, position) = (self.consumed_bytes, self.position());
            let newline_offset = memchr::memchr(b'\n', &self.buffer[start..]);
            if newline_offset.is_none()
                && self.buffer.len() - start <= MAX_LINE_BYTES + BOM.len() + 1
                && self.fill_buffer()?
            {
                continue;
            }
            let start = self.consumed_bytes;
            if start == self.buffer.len() {
                return Ok(None);
            }
            let end = newline_offset.map_or(self.buffer.len(), |offset| start + offset);
            self.consumed_bytes = end + usize::from(newline_offset.is_some());
            let start = start + if self.buffer[start..end].starts_with(BOM) { BOM.len() } else { 0 };
            let end = end - usize::from(newline_offset.is_some() && self.buffer[start..end].ends_with(b"\r"));
            let bytes = &self.buffer[start..end];
            let is_match = newline_offset.is_some() || needle.is_none_or(|needle| needle.find(bytes).is_some());
            if is_match && !bytes.trim_ascii_start().is_empty() {
                let is_torn = newline_offset.is_none() && self.position() == self.reader.end_position();
                return Ok(Some(Line { position, bytes: &self.buffer[start..end], is_torn }));
            }
        }
    }

    /// Reads more of the current line. A line never spans two files.
    fn fill_buffer(&mut self) -> Result<bool> {
        self.buffer_position = self.position();
        self.buffer.drain(..self.consumed_bytes);
        self.consumed_bytes = 0;
        let read_position = self.buffer_position + self.buffer.len() as u64;
        if !self.buffer.is_empty()
            && self.reader.find_file_at(read_position).is_none_or(|log_file| log_file.range.start == read_position)
        {
            return Ok(false);
        }
        let length = self.read_size;
        self.read_size = (length * 2).min(MAX_READ_BYTES);
        Ok(self.reader.read(read_position, length, &mut self.buffer)? > 0)
    }
}
