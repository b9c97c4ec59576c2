#![no_main]

use cliffless::formats::loki;
use cliffless::model::Signal;
use cliffless_fuzz::transcodes;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    transcodes(Signal::Logs, |reserve| loki::protobuf(body, reserve));
    transcodes(Signal::Logs, |reserve| loki::json(body, reserve));
});
