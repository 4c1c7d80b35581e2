//! Converts files into sources. Extracts archives and encoded strings, and reports unreadable content as findings.

use std::borrow::Cow;
use std::io;
use std::io::{Cursor, Read};

use aegis_common::text;
use aegis_common::text::escape_unprintable_chars;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::MultiGzDecoder;

use crate::collector::Collector;
use crate::pattern::Pattern;
use crate::report::{Context, Evidence};
use crate::rules::{Rule, Rules};
use crate::skill::{FileContent, MAX_FILES, Skill};
use crate::source::{Source, SourceKind, get_file_name};
use crate::{data, unicode};

/// The maximum nesting depth of archives and encodings.
const MAX_DEPTH: usize = 4;
/// The maximum total extracted size of a skill's archives.
const MAX_UNPACKED_BYTES: u64 = 128 << 20;
/// Bounds the index of lines and code spans, which takes up to 20 bytes per line break or backtick.
const MAX_BREAKS_AND_BACKTICKS: usize = 8_000_000;
const MIN_ENCODED_BYTES: usize = 24;
const MIN_PRINTABLE_RUN_LENGTH: usize = 16;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const EXECUTABLE_MAGICS: [&[u8]; 7] =
    [b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"\x1bLua"];
const UNSUPPORTED_ARCHIVE_MAGICS: [&[u8]; 6] =
    [b"7z\xbc\xaf", b"Rar!", b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd", b"xar!"];

pub fn extract_sources<'a>(skill: &'a Skill, rules: &Rules, collector: &mut Collector) -> Vec<Source<'a>> {
    let mut unpacker = Unpacker {
        rules,
        collector,
        sources: Vec::new(),
        remaining_bytes: MAX_UNPACKED_BYTES,
        member_count: 0,
        delimiter_count: 0,
    };
    for file in &skill.files {
        match &file.content {
            FileContent::Bytes(bytes) => unpacker.add_file(&file.path, Cow::Borrowed(bytes), 0),
            FileContent::Link { target, is_external: true } => unpacker.report_link(&file.path, target),
            FileContent::Link { .. } => {}
            FileContent::Unread { reason, .. } => unpacker.report_file_finding(Rule::UnreadFile, &file.path, reason),
        }
    }
    unpacker.sources
}

/// Decodes `encoded` as hex, or else as standard or URL-safe base64.
pub fn decode_hex_or_base64(encoded_text: &str) -> Option<Vec<u8>> {
    let to_standard_alphabet = |byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let digits: Vec<u8> = encoded_text
        .bytes()
        .filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=')
        .map(to_standard_alphabet)
        .collect();
    let mut bytes = vec![0; digits.len() / 2];
    faster_hex::hex_decode(&digits, &mut bytes).map(|()| bytes).ok().or_else(|| STANDARD_NO_PAD.decode(&digits).ok())
}

/// Returns `bytes` as a string if they are printable text. Accepts UTF-16, which PowerShell uses for commands.
pub fn bytes_to_text(mut bytes: Vec<u8>) -> Option<String> {
    if bytes.iter().skip(1).step_by(2).all(|&byte| byte == 0) {
        bytes.retain(|&byte| byte != 0);
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains(|ch: char| ch.is_control() && !ch.is_whitespace()))
}

struct Unpacker<'a, 'b> {
    rules: &'b Rules,
    collector: &'b mut Collector,
    sources: Vec<Source<'a>>,
    remaining_bytes: u64,
    member_count: usize,
    /// The number of line breaks and backticks in `sources`.
    delimiter_count: usize,
}

impl<'a> Unpacker<'a, '_> {
    fn report_file_finding(&mut self, rule: Rule, path: &str, detail: &str) {
        let evidence = Evidence {
            file: path.into(),
            line: 1,
            snippet: escape_unprintable_chars(get_file_name(path)).into_owned(),
        };
        self.collector.add_finding(
            self.rules,
            rule,
            Context::RealExecution,
            &escape_unprintable_chars(detail),
            evidence,
        );
    }

    fn report_link(&mut self, path: &str, target: &str) {
        match self.rules.data.secret.iter().find(|secret| Pattern::is_optional_match(&secret.path, target)) {
            Some(secret) => {
                self.report_file_finding(Rule::SecretExfiltration, path, &format!("a link to {}", secret.name))
            }
            None => self.report_file_finding(Rule::OutsideLink, path, target),
        }
    }

    fn add_file(&mut self, path: &str, bytes: Cow<'a, [u8]>, depth: usize) {
        let is_tar = bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0);
        if is_tar || bytes.starts_with(GZIP_MAGIC) || bytes.starts_with(b"PK\x03\x04") {
            let unpack_result = match bytes[0] {
                _ if depth == MAX_DEPTH => Err(io::Error::other(format!("it is inside {MAX_DEPTH} other archives"))),
                _ if is_tar => self.unpack_tar(path, &bytes, depth),
                b'P' => self.unpack_zip(path, &bytes, depth),
                _ => self.add_member(path.strip_suffix(".gz").unwrap_or(path), MultiGzDecoder::new(&*bytes), depth),
            };
            if let Err(error) = unpack_result {
                self.report_file_finding(Rule::UnreadFile, path, &error.to_string());
            }
            // A shell skips an archive's header and runs the lines after it.
            if SourceKind::from_file(path, "") == SourceKind::Plain {
                return;
            }
        }
        let has_utf16_bom = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        let is_binary = !has_utf16_bom && memchr::memchr(0, &bytes).is_some();
        if is_binary {
            self.report_binary(path, &bytes);
        }
        let text = match bytes {
            _ if is_binary
                && (SourceKind::from_file(path, "") == SourceKind::Plain || is_executable(&bytes))
                && !bytes.starts_with(b"#!") =>
            {
                let strings = extract_printable_runs(&bytes);
                self.push_source(Source::new(path.into(), strings.into(), SourceKind::Strings, None));
                return;
            }
            _ if is_binary => Cow::Owned(text::decode_lossy_utf8(&bytes).replace('\0', "")),
            Cow::Borrowed(bytes) => text::decode_lossy_utf8(bytes),
            Cow::Owned(bytes) => Cow::Owned(text::decode_lossy_utf8(&bytes).into_owned()),
        };
        if !is_binary && !text.is_ascii() {
            self.report_obfuscated_text(path, &text);
        }
        let mut kind = SourceKind::from_file(path, &text);
        if kind == SourceKind::Data && data::exceeds_yaml_limit(&text) {
            let detail = "it has too many elements to read as YAML, and was read as plain lines";
            self.report_file_finding(Rule::OpaqueFile, path, detail);
            kind = SourceKind::Plain;
        }
        self.add_text(Source::new(path.into(), unicode::normalize_text(text), kind, None), depth);
    }

    fn report_binary(&mut self, path: &str, bytes: &[u8]) {
        if is_executable(bytes) || path.ends_with(".pyc") {
            self.report_file_finding(Rule::OpaqueFile, path, "compiled code, of which only the strings were read");
        } else if UNSUPPORTED_ARCHIVE_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            self.report_file_finding(Rule::UnreadFile, path, "only zip, tar and gzip archives can be opened");
        }
    }

    fn report_obfuscated_text(&mut self, path: &str, text: &str) {
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.is_ascii()) {
            if let Some((offset, detail)) = unicode::find_obfuscating_character(line) {
                let excerpt: String =
                    line[line.floor_char_boundary(offset.saturating_sub(60))..].chars().take(80).collect();
                let evidence = Evidence {
                    file: path.into(),
                    line: index + 1,
                    snippet: escape_unprintable_chars(&excerpt).into_owned(),
                };
                self.collector.add_finding(self.rules, Rule::InvisibleText, Context::RealExecution, detail, evidence);
            }
        }
    }

    fn add_text(&mut self, source: Source<'a>, depth: usize) {
        let path = source.path.clone();
        let decoded_strings: Vec<_> =
            find_encoded_runs(&source.text).filter_map(|(offset, run)| Some((offset, self.decode_run(run)?))).collect();
        let Some(index) = self.push_source(source) else { return };
        for (offset, text) in decoded_strings {
            self.member_count += 1;
            if depth == MAX_DEPTH || self.member_count > MAX_FILES {
                return self.report_file_finding(
                    Rule::UnreadFile,
                    &path,
                    "its encoded strings are too many or too deep",
                );
            }
            let text = unicode::normalize_text(text.into());
            self.add_text(Source::new(path.clone(), text, SourceKind::Plain, Some((index, offset))), depth + 1);
        }
    }

    /// Returns the index of `source`, or `None` if it would exceed `MAX_BREAKS_AND_BACKTICKS`.
    fn push_source(&mut self, source: Source<'a>) -> Option<usize> {
        let count_occurrences = |byte| memchr::memchr_iter(byte, source.text.as_bytes()).count();
        let delimiter_count = self.delimiter_count + count_occurrences(b'\n') + count_occurrences(b'`');
        if delimiter_count > MAX_BREAKS_AND_BACKTICKS {
            let detail = format!("the skill has over {MAX_BREAKS_AND_BACKTICKS} lines and backticks");
            self.report_file_finding(Rule::UnreadFile, &source.path, &detail);
            return None;
        }
        self.delimiter_count = delimiter_count;
        self.sources.push(source);
        Some(self.sources.len() - 1)
    }

    fn decode_run(&mut self, run: &str) -> Option<String> {
        // Most long runs are identifiers, digests or images, which decoding a short prefix rules out.
        let prefix = decode_hex_or_base64(&run[..MIN_ENCODED_BYTES])?;
        if prefix.starts_with(GZIP_MAGIC) {
            return bytes_to_text(self.read_bounded_bytes(MultiGzDecoder::new(&*decode_hex_or_base64(run)?)).ok()?);
        }
        prefix.is_ascii().then(|| bytes_to_text(decode_hex_or_base64(run)?)).flatten()
    }

    fn unpack_zip(&mut self, path: &str, bytes: &[u8], depth: usize) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
        for index in 0..archive.len() {
            let member = archive.by_index(index)?;
            self.add_member(&format!("{path}!{}", String::from_utf8_lossy(member.name_raw())), member, depth)?;
        }
        Ok(())
    }

    fn unpack_tar(&mut self, path: &str, bytes: &[u8], depth: usize) -> io::Result<()> {
        for member in tar::Archive::new(bytes).entries()? {
            let member = member?;
            let name = format!("{path}!{}", String::from_utf8_lossy(&member.path_bytes()));
            if let Some(target) =
                member.link_name_bytes().filter(|target| target.starts_with(b"/") || target.starts_with(b"../.."))
            {
                self.report_link(&name, &String::from_utf8_lossy(&target));
            }
            self.add_member(&name, member, depth)?;
        }
        Ok(())
    }

    fn add_member(&mut self, path: &str, content: impl Read, depth: usize) -> io::Result<()> {
        self.member_count += 1;
        if self.member_count > MAX_FILES || path.len() > 4096 {
            return Err(io::Error::other("its members are too many, or their names too long"));
        }
        let bytes = self.read_bounded_bytes(content)?;
        self.add_file(path, Cow::Owned(bytes), depth + 1);
        Ok(())
    }

    fn read_bounded_bytes(&mut self, content: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read_result = content.take(self.remaining_bytes + 1).read_to_end(&mut bytes);
        let remaining_bytes = self.remaining_bytes.checked_sub(bytes.len() as u64);
        self.remaining_bytes = remaining_bytes.unwrap_or(0);
        match remaining_bytes {
            None => Err(io::Error::other(format!("the archives expand to over {} MiB", MAX_UNPACKED_BYTES >> 20))),
            Some(_) => read_result.map(|_| bytes),
        }
    }
}

fn is_executable(bytes: &[u8]) -> bool {
    EXECUTABLE_MAGICS.iter().any(|magic| bytes.starts_with(magic))
}

/// Returns the printable ASCII runs in `bytes`, one per line.
fn extract_printable_runs(bytes: &[u8]) -> String {
    let runs = bytes.split(|byte| !matches!(byte, b' '..=b'~')).filter(|run| run.len() >= MIN_PRINTABLE_RUN_LENGTH);
    runs.flat_map(|run| run.iter().chain(b"\n\n")).map(|&byte| char::from(byte)).collect()
}

/// Yields each long run of base64 or hex digits with its offset. A run continues after a line of 60, 64 or 76 digits.
fn find_encoded_runs(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = text.as_bytes();
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let mut offset = 0;
    std::iter::from_fn(move || {
        // Searching backwards from the end of a minimum-length run skips most bytes of typical text.
        while let Some(index) = bytes.get(offset..offset + MIN_ENCODED_BYTES)?.iter().rposition(|byte| !is_digit(byte))
        {
            offset += index + 1;
        }
        let start = offset;
        loop {
            let length = bytes[offset..].iter().take_while(|byte| is_digit(byte)).count();
            offset += length;
            if !matches!(length, 60 | 64 | 76) || bytes.get(offset) != Some(&b'\n') {
                return Some((start, &text[start..offset]));
            }
            offset += 1;
        }
    })
}
