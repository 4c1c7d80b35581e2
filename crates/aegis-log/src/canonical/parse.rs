//! Feeds JSON text to the encoder.

use super::encoder::{Encoder, decode_escape};

/// Arrays and objects may nest this deep.
pub const MAX_DEPTH: usize = 512;

/// Why a text is not JSON that has a canonical form.
#[derive(Debug, thiserror::Error)]
#[error("{reason} at byte {offset}")]
pub struct SyntaxError {
    pub offset: usize,
    pub reason: &'static str,
}

type ParseResult = Result<(), SyntaxError>;

impl Encoder {
    /// Writes a value given as JSON `text`, `depth` levels inside the value being written.
    pub fn write_json(&mut self, text: &str, depth: usize) -> ParseResult {
        let mut parser = Parser { text, offset: 0 };
        self.write_or_roll_back(|encoder| {
            parser.parse_value(encoder, depth)?;
            if parser.peek_byte().is_some() { parser.create_error("text after the value") } else { Ok(()) }
        })
    }
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
}

impl Parser<'_> {
    fn parse_value(&mut self, encoder: &mut Encoder, depth: usize) -> ParseResult {
        match self.peek_byte() {
            Some(b'"') => self.parse_string(encoder),
            Some(b'[' | b'{') if depth >= MAX_DEPTH => self.create_error("nesting deeper than 512 levels"),
            Some(b'[') => self.parse_array(encoder, depth + 1),
            Some(b'{') => self.parse_object(encoder, depth + 1),
            Some(b'-' | b'0'..=b'9') => self.parse_number(encoder),
            _ => {
                let literal = ["true", "false", "null"]
                    .into_iter()
                    .find(|literal| self.get_remaining_bytes().starts_with(literal.as_bytes()));
                let Some(literal) = literal else { return self.create_error("expected a value") };
                self.offset += literal.len();
                encoder.write_raw_json(literal);
                Ok(())
            }
        }
    }

    fn parse_array(&mut self, encoder: &mut Encoder, depth: usize) -> ParseResult {
        self.offset += 1;
        encoder.write_raw_json("[");
        if !self.consume_byte(b']') {
            while self.parse_value(encoder, depth).and_then(|()| self.parse_separator(b']'))? {
                encoder.write_raw_json(",");
            }
        }
        encoder.write_raw_json("]");
        Ok(())
    }

    fn parse_object(&mut self, encoder: &mut Encoder, depth: usize) -> ParseResult {
        self.offset += 1;
        let object = encoder.begin_object();
        let mut has_next_member = !self.consume_byte(b'}');
        while has_next_member {
            if self.peek_byte() != Some(b'"') {
                return self.create_error("expected a name in quotes");
            }
            encoder.write_key(&object, |encoder| self.parse_string(encoder))?;
            if !self.consume_byte(b':') {
                return self.create_error("expected a colon");
            }
            self.parse_value(encoder, depth)?;
            has_next_member = self.parse_separator(b'}')?;
        }
        if encoder.end_object(object) { Ok(()) } else { self.create_error("duplicate key in the object that ends") }
    }

    fn parse_separator(&mut self, closing_byte: u8) -> Result<bool, SyntaxError> {
        let has_next_item = self.consume_byte(b',');
        if has_next_item || self.consume_byte(closing_byte) {
            Ok(has_next_item)
        } else {
            self.create_error("expected a comma or a closing bracket")
        }
    }

    fn parse_string(&mut self, encoder: &mut Encoder) -> ParseResult {
        let mut copy_start = self.offset;
        self.offset += 1;
        loop {
            let special_byte_offset =
                self.get_remaining_bytes().iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < 0x20);
            self.offset += special_byte_offset.unwrap_or(self.get_remaining_bytes().len());
            match self.get_remaining_bytes() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.offset += 2,
                [b'\\', ..] => {
                    encoder.write_raw_json(&self.text[copy_start..self.offset]);
                    let units: Vec<u16> = std::iter::from_fn(|| self.parse_escape()).collect();
                    if units.is_empty() {
                        return self.create_error("invalid escape sequence");
                    }
                    encoder.write_code_units(&units);
                    copy_start = self.offset;
                }
                _ => return self.create_error("unterminated string"),
            }
        }
        self.offset += 1;
        encoder.write_raw_json(&self.text[copy_start..self.offset]);
        Ok(())
    }

    fn parse_escape(&mut self) -> Option<u16> {
        let (unit, token_bytes) = decode_escape(self.get_remaining_bytes())?;
        self.offset += token_bytes;
        Some(unit)
    }

    fn parse_number(&mut self, encoder: &mut Encoder) -> ParseResult {
        let token_bytes = self
            .get_remaining_bytes()
            .iter()
            .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'));
        let token = &self.text[self.offset..self.offset + token_bytes.count()];
        let is_small_integer = token.len() <= 15 && token.bytes().all(|byte| byte.is_ascii_digit());
        if is_small_integer && !token.starts_with('0') {
            encoder.write_raw_json(token);
        } else {
            encoder.write_number(serde_json::from_str(token).or_else(|_| self.create_error("malformed number"))?);
        }
        self.offset += token.len();
        Ok(())
    }

    fn get_remaining_bytes(&self) -> &[u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// The next byte that is not white space.
    fn peek_byte(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.get_remaining_bytes() {
            self.offset += 1;
        }
        self.get_remaining_bytes().first().copied()
    }

    fn consume_byte(&mut self, byte: u8) -> bool {
        let is_match = self.peek_byte() == Some(byte);
        self.offset += usize::from(is_match);
        is_match
    }

    fn create_error<T>(&self, reason: &'static str) -> Result<T, SyntaxError> {
        Err(SyntaxError { offset: self.offset, reason })
    }
}
