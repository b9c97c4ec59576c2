#![no_main]

use cliffless::formats::exposition::Target;
use cliffless::model::Signal;
use cliffless_fuzz::transcodes;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (mut target, page) =
        (Target::new("job".into(), "host:1".into()), String::from_utf8_lossy(body));
    for page in [Some(&*page), None] {
        transcodes(Signal::Metrics, |reserve| target.read(page, (1, 0.0), reserve));
    }
});
