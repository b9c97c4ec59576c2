//! What must hold for any bytes, beyond that nothing panics.

use cliffless::formats::{FormatError, Reserve, Transcoded};
use cliffless::model::Signal;
use cliffless::otlp::{self, Decoded, Decoder, json};

fn decode(signal: Signal, protobuf: &[u8]) -> Option<Decoded> {
    // A small cache, so that it also overflows.
    Decoder::new(signal, 16 << 10, 1 << 30).decode(protobuf, 1, &mut |size| size < 64 << 20).ok()
}

/// Whatever is stored can be exported, and the export can be stored again without loss.
pub fn survives_export(signal: Signal, protobuf: &[u8]) {
    let Some(Decoded { batch, .. }) = decode(signal, protobuf) else { return };
    let export = otlp::encode_json(signal, &batch).expect("stored rows can be exported");
    let again = json::to_protobuf(signal, &export).expect("an export is OTLP JSON");
    let again = decode(signal, &again.protobuf).expect("an export can be imported");
    assert_eq!((again.rejected.len(), again.repaired_strings), (0, 0));
    let [mut before, mut after] = [batch.time, again.batch.time];
    before.sort_unstable();
    after.sort_unstable();
    assert_eq!(before, after);
}

/// What a transcoder makes of any bytes is OTLP that the decoder takes.
pub fn transcodes(
    signal: Signal,
    transcode: impl FnOnce(Reserve) -> Result<Transcoded, FormatError>,
) {
    if let Ok(Transcoded { protobuf, .. }) = transcode(&mut |size| size < 1 << 20) {
        assert!(decode(signal, &protobuf).is_some(), "a transcoder writes valid OTLP");
        survives_export(signal, &protobuf);
    }
}
