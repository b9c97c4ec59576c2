//! Cheap random choices, and cheap text for them.

use std::sync::LazyLock;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Independent sequences from one seed.
pub enum Stream {
    Lateness,
    Traces,
    Logs,
    Points,
    Questions,
}

pub fn stream(seed: u64, stream: Stream) -> SmallRng {
    SmallRng::seed_from_u64(mix(seed) ^ stream as u64)
}

/// One step of SplitMix64: a bijection whose values look random.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

pub const ZIPF_RANKS: usize = 200;

/// A rank from 0, where the `n`th is `n` times rarer than the first.
pub fn zipf(random: &mut SmallRng) -> u8 {
    const SLOTS: usize = 1 << 14;
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let weights = (1..=ZIPF_RANKS).map(|rank| 1.0 / rank as f64);
        let (total, mut sum, mut table) = (weights.clone().sum::<f64>(), 0.0, Vec::new());
        for (rank, weight) in weights.enumerate() {
            sum += weight;
            table.resize((sum / total * SLOTS as f64).round() as usize, rank as u8);
        }
        table
    });
    TABLE[random.random::<u32>() as usize % SLOTS]
}

/// Draws a log-normal value. The deviate is a sum of four uniform ones, so tails end at 3.5 sigma.
pub fn log_normal(random: &mut SmallRng, median: f64, sigma: f64) -> f64 {
    let bits: u64 = random.random();
    let sum: u64 = (0..4).map(|part| bits >> (16 * part) & 0xffff).sum();
    let normal = (sum as f64 + random.random::<f64>()) / 65_536.0 - 2.0;
    median * (sigma * normal * 3_f64.sqrt()).exp()
}

pub fn push_decimal(text: &mut Vec<u8>, mut value: u64) {
    let (mut digits, mut start) = ([0; 20], 20);
    while value > 0 || start == digits.len() {
        start -= 1;
        (digits[start], value) = (b'0' + (value % 10) as u8, value / 10);
    }
    text.extend_from_slice(&digits[start..]);
}

/// A private IPv4 address, one of 65,536.
pub fn push_address(text: &mut Vec<u8>, bits: u64) {
    text.extend_from_slice(b"10.42");
    for octet in [bits >> 8 & 0xff, bits & 0xff] {
        text.push(b'.');
        push_decimal(text, octet);
    }
}
