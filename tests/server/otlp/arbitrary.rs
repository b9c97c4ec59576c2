//! Requests with awkward values in every field that OTLP has.

use rand::prelude::*;

use super::*;

pub struct Generator<'a> {
    rng: &'a mut SmallRng,
    /// The chance that a field is left at its default.
    sparseness: f64,
    value_depth: u32,
}

/// With a `sparseness` of 0 every field is filled and every record is valid.
pub fn request(rng: &mut SmallRng, signal: Signal, sparseness: f64) -> Request {
    let generator = &mut Generator { rng, sparseness, value_depth: 0 };
    match signal {
        Signal::Traces => Request::Traces(Arbitrary::arbitrary(generator, "")),
        Signal::Logs => Request::Logs(Arbitrary::arbitrary(generator, "")),
        Signal::Metrics => Request::Metrics(Arbitrary::arbitrary(generator, "")),
    }
}

impl Generator<'_> {
    fn field<T: Arbitrary + Default>(&mut self, name: &str) -> T {
        // Leaving out the containers would mostly test empty requests.
        let is_container = name.starts_with("resource_") || name.starts_with("scope_");
        if !is_container && self.rng.random_bool(self.sparseness) {
            return T::default();
        }
        T::arbitrary(self, name)
    }

    /// One of the edge cases half of the time, or else `other`.
    fn edge_or<T: Copy>(&mut self, edges: &[T], other: impl FnOnce(&mut SmallRng) -> T) -> T {
        if self.rng.random() { *edges.choose(self.rng).unwrap() } else { other(self.rng) }
    }
}

trait Arbitrary {
    /// `field` is the name of the field to fill, which narrows what is valid in it.
    fn arbitrary(generator: &mut Generator, field: &str) -> Self;
}

macro_rules! message {
    (
        $message:ident { $($field:ident),+ }
        $(ignoring $ignored:ident)?
        $(oneof $oneof:ident { $($key:ident: $variant:path),+ })?
    ) => {
        impl Arbitrary for $message {
            fn arbitrary(generator: &mut Generator, _: &str) -> Self {
                Self {
                    $($field: generator.field(stringify!($field)),)+
                    $($ignored: 0,)?
                    $($oneof: {
                        let variants: &[fn(&mut Generator) -> _] =
                            &[$(|generator| $variant(generator.field(stringify!($key)))),+];
                        let is_set = !generator.rng.random_bool(generator.sparseness / 2.0);
                        is_set.then(|| variants.choose(generator.rng).unwrap()(generator))
                    },)?
                }
            }
        }
    };
}

for_each_message!(message);

impl Arbitrary for AnyValue {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        generator.value_depth += 1;
        let kinds = if generator.value_depth < 3 { 8 } else { 6 };
        let value = match generator.rng.random_range(0..kinds) {
            0 => None,
            1 => Some(Any::StringValue(generator.field(field))),
            2 => Some(Any::BoolValue(generator.rng.random())),
            3 => Some(Any::IntValue(generator.field(field))),
            4 => Some(Any::DoubleValue(generator.field(field))),
            5 => Some(Any::BytesValue(generator.field(field))),
            6 => Some(Any::ArrayValue(generator.field(field))),
            _ => Some(Any::KvlistValue(generator.field(field))),
        };
        generator.value_depth -= 1;
        Self { value }
    }
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        Some(T::arbitrary(generator, field))
    }
}

impl<T: Arbitrary> Arbitrary for Vec<T> {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        let length = match field {
            "bucket_counts" => 3,
            _ => generator.rng.random_range(1..=2),
        };
        match field {
            "explicit_bounds" => ["low", "high"].map(|end| T::arbitrary(generator, end)).into(),
            _ => (0..length).map(|_| T::arbitrary(generator, field)).collect(),
        }
    }
}

impl Arbitrary for Vec<u8> {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        let length = match field {
            "trace_id" => 16,
            "span_id" | "parent_span_id" => 8,
            _ => generator.rng.random_range(1..20),
        };
        (0..length).map(|_| generator.rng.random()).collect()
    }
}

impl Arbitrary for String {
    fn arbitrary(generator: &mut Generator, _: &str) -> Self {
        const PIECES: [&str; 16] = [
            "a", "Z", ".", "_", " ", "7", "\"", "'", "\\", "\0", "\n", "%", "É", "Ж", "🦀", "null",
        ];
        let length = generator.rng.random_range(1..5);
        (0..length).map(|_| *PIECES.choose(generator.rng).unwrap()).collect()
    }
}

impl Arbitrary for bool {
    fn arbitrary(_: &mut Generator, _: &str) -> Self {
        true
    }
}

impl Arbitrary for u32 {
    fn arbitrary(generator: &mut Generator, _: &str) -> Self {
        generator.edge_or(&[1, 0x300, u32::MAX], |rng| rng.random())
    }
}

impl Arbitrary for i32 {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        match field {
            // Enums are open, so each range ends with a value that has no name yet.
            "kind" => generator.rng.random_range(1..=6),
            "code" | "aggregation_temporality" => generator.rng.random_range(1..=3),
            "severity_number" => generator.rng.random_range(1..=25),
            _ => generator.edge_or(&[i32::MIN, i32::MAX], |rng| rng.random_range(-10..=20)),
        }
    }
}

impl Arbitrary for u64 {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        let max = if field.ends_with("unix_nano") { TIME_LIMIT - 1 } else { u64::MAX };
        generator.edge_or(&[1, (1 << 53) + 1, max], |rng| rng.random_range(1..max))
    }
}

impl Arbitrary for i64 {
    fn arbitrary(generator: &mut Generator, _: &str) -> Self {
        generator.edge_or(&[i64::MIN, -1, (1 << 53) + 1, i64::MAX], |rng| rng.random())
    }
}

impl Arbitrary for f64 {
    fn arbitrary(generator: &mut Generator, field: &str) -> Self {
        const EDGES: [f64; 7] =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324, f64::MAX, 3.0];
        match field {
            "low" => generator.rng.random_range(-1e9..1.0),
            "high" => generator.rng.random_range(1.0..1e9),
            _ => generator.edge_or(&EDGES, |rng| rng.random_range(-1e6..1e6)),
        }
    }
}
