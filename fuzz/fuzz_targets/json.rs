#![no_main]

use cliffless::model::Signal;
use cliffless::otlp::json;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for signal in Signal::ALL {
        if let Ok(request) = json::to_protobuf(signal, body) {
            cliffless_fuzz::survives_export(signal, &request.protobuf);
        }
    }
});
