//! Properties of the transcoders, on seeded input. The server's suite checks what comes back.

use rand::prelude::*;

use super::exposition::Target;
use super::lines::Origin;
use super::*;
use crate::model::{Batch, Labels, Signal};
use crate::otlp::Decoder;

const NOW: i64 = 1 << 60;
const LINES: &[u8] = include_bytes!("../../tests/fixtures/lines.log");

fn decode(signal: Signal, Transcoded { protobuf, .. }: &Transcoded) -> Batch {
    Decoder::new(signal, 1 << 20, 1 << 30).decode(protobuf, NOW, &mut |_| true).unwrap().batch
}

fn read_lines(text: &[u8], is_whole: bool) -> (Vec<String>, usize) {
    let (transcoded, length) =
        lines::transcode((text, is_whole), &Origin::default(), NOW, &mut |_| true).unwrap();
    (decode(Signal::Logs, &transcoded).body.iter().map(String::from).collect(), length)
}

#[test]
fn a_damaged_body_is_refused_or_becomes_valid_otlp() {
    type Transcode = fn(&[u8], Reserve) -> Result<Transcoded>;
    let page: Transcode = |body, reserve| {
        let (mut target, page) =
            (Target::new("a".into(), "b".into()), String::from_utf8_lossy(body));
        target
            .read(Some(&page), (1, 0.0), reserve)
            .and_then(|_| target.read(None, (2, 0.0), reserve))
    };
    let histogram = b"\x0a\x23\x0a\x0d\x0a\x08__name__\x12\x01a\x22\x12\x08\x03\x20\x69\x5a\x04\x08\x00\x10\x01\x62\x01\x06\x78\x01\x82\x01\x00";
    let of_symbols = b"\x22\x00\x22\x08__name__\x22\x01a\x2a\x0e\x0a\x02\x01\x02\x12\x02\x10\x01\x2a\x04\x08\x01\x18\x02";
    let stream = b"\x0a\x1c\x0a\x07{a=\"b\"}\x12\x11\x0a\x04\x08\x01\x10\x02\x12\x01x\x1a\x06\x0a\x01k\x12\x01v";
    let messages =
        "<165>1 2024-03-09T00:00:01Z h a 7 - [a k=\"é\\]\"] m\n26 <4>Mar  9 00:00:01 h é[1]: m"
            .as_bytes();
    let cases: [(Signal, Transcode, &[u8]); 7] = [
        (Signal::Metrics, remote_write::version_1, histogram),
        (Signal::Metrics, remote_write::version_2, of_symbols),
        (
            Signal::Metrics,
            page,
            "# HELP a é\\n\n# TYPE a gauge\na{b=\"\\\"é\",job=\"c\"} 1\n{\"d.e\"} 2 3\n".as_bytes(),
        ),
        (Signal::Logs, loki::protobuf, stream),
        (
            Signal::Logs,
            loki::json,
            r#"{"streams":[{"stream":{"a":"é"},"values":[["1","x",{"k":[1]}]]}]}"#.as_bytes(),
        ),
        (
            Signal::Logs,
            |body, reserve| syslog::transcode(body, &Origin::default(), NOW, reserve),
            messages,
        ),
        (
            Signal::Logs,
            |body, reserve| Ok(lines::transcode((body, true), &Origin::default(), NOW, reserve)?.0),
            LINES,
        ),
    ];
    let mut random = SmallRng::seed_from_u64(1);
    for (signal, transcode, sound) in cases {
        assert!(!decode(signal, &transcode(sound, &mut |_| true).unwrap()).is_empty(), "{sound:?}");
        for _ in 0..60_000 / sound.len() {
            let mut body = sound.to_vec();
            for _ in 0..random.random_range(1..=1 + sound.len() / 40) {
                let [at, from] = [(); 2].map(|()| random.random_range(0..body.len()));
                match random.random_range(0..4) {
                    0 => body[at] = random.random(),
                    1 => body[at] = body[from],
                    2 => body.insert(at, body[from]),
                    _ => _ = body.remove(at),
                }
            }
            transcode(&body, &mut |_| true).iter().for_each(|it| drop(decode(signal, it)));
        }
    }
}

#[test]
fn lines_give_the_same_records_wherever_their_text_is_cut() {
    let (mut random, whole) = (SmallRng::seed_from_u64(1), read_lines(LINES, true).0);
    for _ in 0..50 {
        let (mut records, mut start, mut end) = (Vec::new(), 0, 0);
        while end < LINES.len() {
            end = LINES.len().min(end + random.random_range(1..300));
            let (new, length) = read_lines(&LINES[start..end], end == LINES.len());
            (records, start) = ([records, new].concat(), start + length);
        }
        assert_eq!(records, whole);
    }
}

#[test]
fn a_page_gives_back_any_labels_and_values() {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..300 {
        let mut text = || {
            String::from_iter((0..4).map(|_| {
                *['a', 'é', '\\', '"', '\n', 'n', '}', ',', ' '].choose(&mut random).unwrap()
            }))
        };
        let (name, value) = (text(), text());
        let quoted =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let number = f64::from_bits(random.random::<u64>() >> 2);
        let page = format!("m{{\"{}\"=\"{}\"}} {number:e}\n", quoted(&name), quoted(&value));
        let read = Target::new("a".into(), "b".into()).read(Some(&page), (1, 0.0), &mut |_| true);
        let points = decode(Signal::Metrics, &read.unwrap());
        let labels = Labels::verbatim(&points.attributes_of(0));
        assert_eq!((labels, points.value[0]), (Labels::default().with(&name, &value), number));
    }
}
