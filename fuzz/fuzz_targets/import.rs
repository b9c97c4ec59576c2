#![no_main]

use std::io::Cursor;

use cliffless::cli::import::{Documents, Input};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // A compressed file can hold any number of documents.
    let documents = Documents::new(Input::decoding(Cursor::new(file.to_vec()))).take(1000);
    for request in documents.flatten().flat_map(|document| document.requests) {
        assert!(request.records > 0);
        cliffless_fuzz::survives_export(request.signal, &request.protobuf);
    }
});
