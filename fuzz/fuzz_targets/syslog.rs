#![no_main]

use cliffless::formats::{lines, syslog};
use cliffless::model::Signal;
use cliffless_fuzz::transcodes;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let origin = lines::Origin::default();
    transcodes(Signal::Logs, |reserve| syslog::transcode(body, &origin, 1 << 60, reserve));
});
