//! Writes canonical JSON one value at a time.

use std::cmp::Ordering;
use std::ops::Range;

/// Escaping reserves six times the length of its input, and a failed allocation aborts the process.
pub(super) const ESCAPE_CHUNK_BYTES: usize = 256 << 10;

/// Appends `text` as a JSON string.
pub fn write_string(output: &mut Vec<u8>, text: &str) {
    let split_chunk = |text| str::split_at(text, text.floor_char_boundary(ESCAPE_CHUNK_BYTES));
    let (mut chunk, mut remaining_text) = split_chunk(text);
    json_escape_simd::escape_into(chunk, output);
    while !remaining_text.is_empty() {
        (chunk, remaining_text) = split_chunk(remaining_text);
        let quote_range = output.len() - 1..=output.len();
        json_escape_simd::escape_into(chunk, output);
        output.drain(quote_range);
    }
}

/// Writes one value at a time, and sorts each object's members when it ends.
#[derive(Default)]
pub struct Encoder {
    pub(super) output: Vec<u8>,
    /// The members of every object that is still open, outermost first.
    members: Vec<Member>,
    scratch_buffer: Vec<u8>,
}

/// An open object: where its members start in the output and in `Encoder::members`.
pub struct OpenObject {
    start: usize,
    first_member_index: usize,
}

#[derive(Clone)]
struct Member {
    /// Without its quotes.
    key: Range<usize>,
    end: usize,
}

impl Encoder {
    pub fn as_bytes(&self) -> &[u8] {
        &self.output
    }

    /// Empties the buffers, and keeps their capacity.
    pub fn clear(&mut self) {
        self.output.clear();
        self.members.clear();
    }

    /// Punctuation, `true`, `false` or `null`.
    pub fn write_raw_json(&mut self, text: &str) {
        self.output.extend_from_slice(text.as_bytes());
    }

    /// As `JSON.stringify` does, this writes `null` for NaN and the infinities.
    pub fn write_number(&mut self, value: f64) {
        let mut buffer = ryu_js::Buffer::new();
        self.write_raw_json(if value.is_finite() { buffer.format_finite(value) } else { "null" });
    }

    pub fn write_string(&mut self, text: &str) {
        write_string(&mut self.output, text);
    }

    /// For a string that may contain lone surrogates. It is much slower than [`Self::write_string`].
    pub fn write_utf16_string(&mut self, units: &[u16]) {
        self.output.push(b'"');
        self.write_code_units(units);
        self.output.push(b'"');
    }

    pub(super) fn write_code_units(&mut self, units: &[u16]) {
        for unit in char::decode_utf16(units.iter().copied()) {
            match unit {
                Ok(character) => {
                    self.scratch_buffer.clear();
                    write_string(&mut self.scratch_buffer, character.encode_utf8(&mut [0; 4]));
                    self.output.extend_from_slice(&self.scratch_buffer[1..self.scratch_buffer.len() - 1]);
                }
                Err(error) => self.write_raw_json(&format!("\\u{:04x}", error.unpaired_surrogate())),
            }
        }
    }

    /// Calls `write`, and removes its partial output if it fails.
    pub(super) fn write_or_roll_back<E>(&mut self, write: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(), E> {
        let (byte_count, member_count) = (self.output.len(), self.members.len());
        write(self).inspect_err(|_| {
            self.output.truncate(byte_count);
            self.members.truncate(member_count);
        })
    }

    pub fn begin_object(&mut self) -> OpenObject {
        self.output.push(b'{');
        OpenObject { start: self.output.len(), first_member_index: self.members.len() }
    }

    /// Begins a member. `write` writes its name as one string; its value comes next.
    pub fn write_key<T>(&mut self, object: &OpenObject, write: impl FnOnce(&mut Self) -> T) -> T {
        if self.end_member(object) {
            self.output.push(b',');
        }
        let start = self.output.len() + 1;
        let result = write(self);
        self.members.push(Member { key: start..self.output.len() - 1, end: 0 });
        self.output.push(b':');
        result
    }

    fn end_member(&mut self, object: &OpenObject) -> bool {
        let last_member = self.members[object.first_member_index..].last_mut();
        last_member.map(|member| member.end = self.output.len()).is_some()
    }

    /// Returns false if two members have the same name.
    pub fn end_object(&mut self, object: OpenObject) -> bool {
        self.end_member(&object);
        let (output, members) = (&self.output, &mut self.members[object.first_member_index..]);
        let compare_members =
            |left: &Member, right: &Member| compare_keys(&output[left.key.clone()], &output[right.key.clone()]);
        let mut has_unique_keys = true;
        if !members.is_sorted_by(|left, right| compare_members(left, right).is_lt()) {
            members.sort_unstable_by(compare_members);
            has_unique_keys = members.windows(2).all(|pair| output[pair[0].key.clone()] != output[pair[1].key.clone()]);
            self.scratch_buffer.clear();
            self.scratch_buffer.reserve(output.len() - object.start + 1);
            for member in members.iter() {
                self.scratch_buffer.extend_from_slice(&output[member.key.start - 1..member.end]);
                self.scratch_buffer.push(b',');
            }
            self.output[object.start..].copy_from_slice(&self.scratch_buffer[..self.scratch_buffer.len() - 1]);
        }
        self.members.truncate(object.first_member_index);
        self.output.push(b'}');
        has_unique_keys
    }
}

/// Orders two escaped names by their UTF-16 code units (RFC 8785, section 3.2.3).
fn compare_keys(left: &[u8], right: &[u8]) -> Ordering {
    let is_plain_ascii = |byte: u8| byte.is_ascii() && byte != b'\\';
    match left
        .iter()
        .zip(right)
        .find(|&(&left_byte, &right_byte)| left_byte != right_byte || !is_plain_ascii(left_byte))
    {
        None => left.len().cmp(&right.len()),
        Some((&left_byte, &right_byte)) if is_plain_ascii(left_byte) && is_plain_ascii(right_byte) => {
            left_byte.cmp(&right_byte)
        }
        Some(_) => unescape_string(left).cmp(&unescape_string(right)),
    }
}

/// The code units of an escaped string that the encoder wrote.
fn unescape_string(escaped_bytes: &[u8]) -> Vec<u16> {
    let (text, mut offset, mut units) = (String::from_utf8_lossy(escaped_bytes), 0, Vec::new());
    while let Some(character) = text[offset..].chars().next() {
        if let Some((unit, length)) = decode_escape(&text.as_bytes()[offset..]) {
            units.push(unit);
            offset += length;
        } else {
            units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
            offset += character.len_utf8();
        }
    }
    units
}

/// The code unit of the escape sequence that `bytes` starts with, and the sequence's length.
pub(super) fn decode_escape(bytes: &[u8]) -> Option<(u16, usize)> {
    match *bytes {
        [b'\\', b'u', ref digits @ ..] => {
            let add_digit = |code_unit: u16, byte: u8| Some(code_unit << 4 | char::from(byte).to_digit(16)? as u16);
            Some((digits.get(..4)?.iter().copied().try_fold(0, add_digit)?, 6))
        }
        [b'\\', letter, ..] => Some((b"\"\\/\x08\x0c\n\r\t"[memchr::memchr(letter, br#""\/bfnrt"#)?].into(), 2)),
        _ => None,
    }
}
