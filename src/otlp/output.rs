//! Writes protobuf front to back, though each message's length stands before it.

use prost::encoding::{encode_varint, encoded_len_varint};

use super::schema::{any_value, key_value};
use super::wire::Tag;

/// A protobuf buffer. Each length gets one byte, which is enough for most. [`Self::finish`] widens
/// the others in one pass, so that no byte moves twice however deep it lies.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    /// The place and value of each length that needs more than its byte.
    long_lengths: Vec<(usize, u64)>,
    /// How many more bytes the long lengths need together.
    growth: usize,
}

/// A message or packed list whose end is still to come.
pub struct Open {
    length_at: usize,
    growth_before: usize,
}

impl Output {
    #[inline]
    pub fn varint(&mut self, value: u64) {
        match u8::try_from(value) {
            Ok(byte @ ..0x80) => self.bytes.push(byte),
            _ => encode_varint(value, &mut self.bytes),
        }
    }

    #[inline]
    pub fn tag(&mut self, tag: Tag) {
        self.varint(tag.into());
    }

    pub fn fixed<const N: usize>(&mut self, little_endian: [u8; N]) {
        self.bytes.extend_from_slice(&little_endian);
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes a field that is a string, bytes or a finished message.
    #[inline]
    pub fn field(&mut self, tag: Tag, bytes: &[u8]) {
        self.tag(tag);
        self.bytes(bytes);
    }

    #[inline]
    pub fn varint_field(&mut self, tag: Tag, value: u64) {
        self.tag(tag);
        self.varint(value);
    }

    #[inline]
    pub fn fixed64_field(&mut self, tag: Tag, value: u64) {
        self.tag(tag);
        self.fixed(value.to_le_bytes());
    }

    /// Writes a `KeyValue` whose value is a text.
    #[inline]
    pub fn text_pair(&mut self, tag: Tag, key: &[u8], text: &[u8]) {
        self.message(tag, |pair| {
            pair.field(key_value::KEY, key);
            pair.message(key_value::VALUE, |value| value.field(any_value::STRING_VALUE, text));
        });
    }

    /// Writes a message or a packed list, whose contents `write` adds.
    #[inline]
    pub fn message<T>(&mut self, tag: Tag, write: impl FnOnce(&mut Self) -> T) -> T {
        let open = self.open_field(tag);
        let outcome = write(self);
        self.close(open);
        outcome
    }

    #[inline]
    pub fn open_field(&mut self, tag: Tag) -> Open {
        self.tag(tag);
        self.open()
    }

    /// The size of what has been written.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.growth
    }

    #[inline]
    pub fn open(&mut self) -> Open {
        self.bytes.push(0);
        Open { length_at: self.bytes.len() - 1, growth_before: self.growth }
    }

    #[inline]
    pub fn close(&mut self, Open { length_at, growth_before }: Open) {
        let length = (self.bytes.len() - length_at - 1 + self.growth - growth_before) as u64;
        if length < 0x80 {
            self.bytes[length_at] = length as u8;
        } else {
            self.long_lengths.push((length_at, length));
            self.growth += encoded_len_varint(length) - 1;
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let Self { mut bytes, mut long_lengths, mut growth } = self;
        let mut end = bytes.len();
        bytes.reserve_exact(growth);
        bytes.resize(end + growth, 0);
        long_lengths.sort_unstable();
        for (length_at, length) in long_lengths.into_iter().rev() {
            bytes.copy_within(length_at + 1..end, length_at + 1 + growth);
            growth -= encoded_len_varint(length) - 1;
            encode_varint(length, &mut &mut bytes[length_at + growth..]);
            end = length_at;
        }
        bytes
    }
}
