//! Writes and reads numbers of any width, lowest bit first, and Rice's code for steps.

/// The most bits that one call takes.
pub const WIDTH_MAX: u32 = 56;

pub struct BitWriter<'a> {
    bytes: &'a mut Vec<u8>,
    pending: u64,
    count: u32,
}

impl<'a> BitWriter<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, pending: 0, count: 0 }
    }

    #[inline]
    pub fn write(&mut self, bits: u64, width: u32) {
        (self.pending, self.count) = (self.pending | bits << self.count, self.count + width);
        let (whole, length) = (self.count / 8, self.bytes.len());
        self.bytes.extend(self.pending.to_le_bytes());
        self.bytes.truncate(length + whole as usize);
        (self.pending, self.count) = (self.pending >> (8 * whole), self.count % 8);
    }

    /// Writes a step's high bits as that many zeros and a one, and then its `low` bits.
    #[inline]
    pub fn write_rice(&mut self, step: u64, low: u32) {
        let mut zeros = step >> low;
        while zeros + u64::from(low) >= u64::from(WIDTH_MAX) {
            let some = zeros.min(WIDTH_MAX.into());
            self.write(0, some as u32);
            zeros -= some;
        }
        self.write(((step & ((1 << low) - 1)) << 1 | 1) << zeros, zeros as u32 + 1 + low);
    }

    /// Pads the last byte with zeros.
    pub fn finish(mut self) {
        self.write(0, 7);
    }
}

pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The next [`WIDTH_MAX`] bits, with zeros past the end.
    #[inline]
    fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let padded = || rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        let word = rest.first_chunk().map_or_else(padded, |it| u64::from_le_bytes(*it));
        word >> (self.position % 8) & ((1 << WIDTH_MAX) - 1)
    }

    #[inline]
    pub fn read(&mut self, width: u32) -> u64 {
        let bits = self.peek() & ((1 << width) - 1);
        self.position += width as usize;
        bits
    }

    /// Reads a step, or gives `None` at the end.
    #[inline]
    pub fn read_rice(&mut self, low: u32) -> Option<u64> {
        let start = self.position;
        let mut word = self.peek();
        while word == 0 {
            self.position =
                Some(self.position + WIDTH_MAX as usize).filter(|it| it / 8 < self.bytes.len())?;
            word = self.peek();
        }
        self.position += word.trailing_zeros() as usize + 1;
        let high = (self.position - start - 1) as u64;
        Some(high << low | self.read(low))
    }
}
