#![no_main]

use cliffless::formats::lines;
use cliffless::model::Signal;
use cliffless_fuzz::transcodes;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let origin = lines::Origin::default();
    transcodes(Signal::Logs, |reserve| {
        Ok(lines::transcode((body, true), &origin, 1 << 60, reserve)?.0)
    });
});
