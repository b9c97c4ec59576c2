//! Trace ids and span ids.

use std::str::FromStr;

use serde::{Serialize, Serializer};

/// A trace's id. All zeros stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceId(pub [u8; 16]);

impl TraceId {
    /// Reads a trace id. Gives the zero id unless `bytes` has 16 bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.try_into().unwrap_or_default())
    }

    #[inline]
    pub fn is_none(self) -> bool {
        self == Self::default()
    }

    pub fn to_hex(self) -> Option<String> {
        (!self.is_none()).then(|| hex::encode(self.0))
    }
}

impl FromStr for TraceId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A 64-bit id has 16 digits, and some tracers leave out its leading zeros too.
        const DIGITS_MIN: usize = 12;
        let parse = || {
            let (mut digits, mut id) = ([b'0'; 32], Self::default());
            let zeros =
                digits.len().checked_sub(text.len()).filter(|_| text.len() >= DIGITS_MIN)?;
            digits[zeros..].copy_from_slice(text.as_bytes());
            hex::decode_to_slice(digits, &mut id.0).ok()?;
            Some(id).filter(|id| !id.is_none())
        };
        parse().ok_or("expected 32 hexadecimal digits, or at least 12, and not all zeros")
    }
}

impl Serialize for TraceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_hex().serialize(serializer)
    }
}

/// A span's id, as the big-endian integer that columns hold. Zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpanId(pub i64);

impl SpanId {
    /// Reads a span id. Gives the zero id unless `bytes` has 8 bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(i64::from_be_bytes(bytes.try_into().unwrap_or_default()))
    }

    #[inline]
    pub fn is_none(self) -> bool {
        self.0 == 0
    }

    pub fn to_hex(self) -> Option<String> {
        (!self.is_none()).then(|| hex::encode(self.0.to_be_bytes()))
    }
}
