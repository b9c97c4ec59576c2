#![no_main]

use cliffless::formats::remote_write;
use cliffless::model::Signal;
use cliffless_fuzz::transcodes;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    transcodes(Signal::Metrics, |reserve| remote_write::version_1(body, reserve));
    transcodes(Signal::Metrics, |reserve| remote_write::version_2(body, reserve));
});
