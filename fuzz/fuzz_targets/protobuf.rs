#![no_main]

use cliffless::model::Signal;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for signal in Signal::ALL {
        cliffless_fuzz::survives_export(signal, body);
    }
});
