//! Walks protobuf's wire format without copying or allocating.

use super::DecodeError;

type Result<T> = std::result::Result<T, DecodeError>;

/// A field's number and wire type, as they stand before its value.
pub type Tag = u32;

pub const VARINT: Tag = 0;
pub const FIXED64: Tag = 1;
pub const LENGTH: Tag = 2;
pub const FIXED32: Tag = 5;

#[cold]
fn truncated() -> DecodeError {
    DecodeError::Protobuf("it ends in the middle of a field")
}

/// The fields of one message. After each [`Self::tag`], read or skip that field's value.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// The next field's tag, or `None` at the end of the message.
    #[inline(always)]
    pub fn tag(&mut self) -> Result<Option<Tag>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        match Tag::try_from(self.varint()?) {
            Ok(tag) => Ok(Some(tag)),
            Err(_) => Err(DecodeError::Protobuf("a field number is out of range")),
        }
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        match *self.0 {
            [low, ref rest @ ..] if low < 0x80 => {
                self.0 = rest;
                Ok(low.into())
            }
            [low, high, ref rest @ ..] if high < 0x80 => {
                self.0 = rest;
                Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            _ => self.long_varint(),
        }
    }

    fn long_varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for (index, byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok(value);
            }
        }
        Err(DecodeError::Protobuf("a number does not end"))
    }

    #[inline]
    pub fn uint32(&mut self) -> Result<u32> {
        Ok(self.varint()? as u32)
    }

    #[inline]
    pub fn int32(&mut self) -> Result<i32> {
        Ok(self.varint()? as i32)
    }

    #[inline]
    pub fn sint32(&mut self) -> Result<i32> {
        let zigzag = self.uint32()?;
        Ok((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    #[inline(always)]
    pub fn fixed64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline(always)]
    pub fn fixed32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline(always)]
    pub fn double(&mut self) -> Result<f64> {
        self.fixed64().map(f64::from_bits)
    }

    /// A string, a byte string, a message or a packed list.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.varint()?).map_err(|_| truncated())?;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or_else(truncated)?;
        self.0 = rest;
        Ok(bytes)
    }

    /// The bytes of a value of any wire type, without a length.
    pub fn value(&mut self, tag: Tag) -> Result<&'a [u8]> {
        if tag & 7 == LENGTH {
            return self.bytes();
        }
        let before = self.0;
        self.skip(tag)?;
        Ok(&before[..before.len() - self.0.len()])
    }

    /// The values of the repeated message or string that has `wanted`, up to the first error.
    #[inline]
    pub fn each(mut self, wanted: Tag) -> impl Iterator<Item = Result<&'a [u8]>> {
        std::iter::from_fn(move || {
            let next = self.find(wanted).transpose();
            if let Some(Err(_)) = next {
                self.0 = &[];
            }
            next
        })
    }

    #[inline(always)]
    fn find(&mut self, wanted: Tag) -> Result<Option<&'a [u8]>> {
        while let Some(tag) = self.tag()? {
            if tag == wanted {
                return self.bytes().map(Some);
            }
            self.skip(tag)?;
        }
        Ok(None)
    }

    pub fn skip(&mut self, tag: Tag) -> Result<()> {
        match tag & 7 {
            _ if tag >> 3 == 0 => Err(DecodeError::Protobuf("a field has the number 0")),
            VARINT => self.varint().map(drop),
            FIXED64 => self.fixed64().map(drop),
            LENGTH => self.bytes().map(drop),
            FIXED32 => self.fixed32().map(drop),
            _ => Err(DecodeError::Protobuf("a field has an unknown wire type")),
        }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }
}
