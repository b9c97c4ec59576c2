//! Chunks: up to 1,024 points of one stream, packed column by column without loss.
//!
//! A chunk is two blobs. One has the times and start times, which all the series of a report share.
//! The other has the rest. `docs/format.md` gives the bytes.

use std::ops::Range;

use super::disk::varint::write_varint;
use super::packed::numbers::{Unpacker, pack_doubles, pack_integers};
use crate::model::details::Double;
use crate::model::{Descriptor, MetricKind, Nanos, Parts, Place, Samples, Shape, TimeRange};

/// The most points in a chunk. A query unpacks a chunk from its start, whatever part it wants.
const ROWS_MAX: usize = 1024;
/// The most bucket counts in a chunk of several points, once each is padded to the widest.
const COUNTS_MAX: usize = 1 << 18;
/// The size of its other details at which a chunk is closed.
const REST_BYTES_MAX: usize = 256 << 10;

/// A chunk's times, unpacked.
#[derive(Default)]
pub struct Times {
    pub time: Vec<Nanos>,
    /// Empty unless it was asked for.
    pub start: Vec<Nanos>,
}

/// Whether a chunk has room for a further point. `width` is the most buckets that one of its points,
/// or the further one, may have.
pub fn has_room(chunk: &Samples, width: usize) -> bool {
    let counts = (chunk.shapes.len() + 1) * width;
    chunk.len() < ROWS_MAX && counts <= COUNTS_MAX && chunk.rest.bytes() <= REST_BYTES_MAX
}

/// Packs the times. A delta point starts at the time before it, so starts may be stored as that gap.
pub fn pack_times(Samples { time, start, .. }: &Samples) -> Vec<u8> {
    let gaps =
        start.iter().zip(previous_times(time)).map(|(start, before)| start.wrapping_sub(before));
    let [plain, relative] = [(0, start), (1, &gaps.collect())].map(|(is_relative, column)| {
        let mut packed = vec![is_relative];
        pack_integers(column, &mut packed);
        packed
    });
    let mut packed = Vec::new();
    pack_integers(time, &mut packed);
    packed.extend(if relative.len() < plain.len() { relative } else { plain });
    packed
}

fn previous_times(time: &[Nanos]) -> impl Iterator<Item = Nanos> {
    time.iter().take(1).chain(time).copied()
}

impl Times {
    /// Replaces these times with a chunk's. Gives `None` if the bytes are not those of `rows` rows.
    pub fn unpack(&mut self, bytes: &[u8], rows: usize, parts: Parts) -> Option<()> {
        let mut columns = Unpacker::new(bytes, rows, 0..rows);
        self.time.clear();
        self.start.clear();
        columns.extend(&mut self.time, |it| it)?;
        if parts.has(Parts::START) {
            let is_relative = columns.byte()? == 1;
            columns.extend(&mut self.start, |it| it)?;
            let pairs =
                self.start.iter_mut().zip(previous_times(&self.time)).filter(|_| is_relative);
            pairs.for_each(|(start, before)| *start = start.wrapping_add(before));
        }
        Some(())
    }

    pub fn rows_within(&self, TimeRange { from, to }: TimeRange) -> Range<usize> {
        let [start, end] = [from, to].map(|edge| self.time.partition_point(|time| *time < edge));
        start..end.max(start)
    }
}

/// Packs all but the times of a chunk that has all [`Parts`].
pub fn pack(chunk: &Samples, kind: MetricKind) -> Vec<u8> {
    let (mut packed, parts) = (Vec::new(), Parts::ALL.of_kind(kind));
    pack_doubles(&chunk.value, &mut packed);
    pack_integers(&chunk.excess, &mut packed);
    if parts.has(Parts::SUM) {
        pack_doubles(&chunk.sum, &mut packed);
    }
    if parts.has(Parts::BUCKETS) {
        pack_doubles(&chunk.min, &mut packed);
        pack_doubles(&chunk.max, &mut packed);
        pack_buckets(chunk, kind, &mut packed);
    }
    if !chunk.rest.parts().0.is_empty() {
        let lines = Vec::from_iter(chunk.rest.iter()).join("\n");
        packed.extend(zstd::bulk::compress(lines.as_bytes(), 1).expect("zstd takes any bytes"));
    }
    packed
}

fn pack_buckets(chunk: &Samples, kind: MetricKind, packed: &mut Vec<u8>) {
    let mut column = |of_row: &dyn Fn(&Shape) -> i64| {
        pack_integers(&Vec::from_iter(chunk.shapes.iter().map(of_row)), packed);
    };
    column(&|shape| shape.sizes[0].into());
    if kind == MetricKind::ExponentialHistogram {
        column(&|shape| shape.sizes[1].into());
        column(&|shape| shape.offsets[0].into());
        column(&|shape| shape.offsets[1].into());
        column(&|shape| shape.zero_count as i64);
        let layout = |shape: &Shape| chunk.layouts[shape.layout as usize].exponential();
        column(&|shape| layout(shape).0.into());
        column(&|shape| layout(shape).1.0.to_bits() as i64);
    }
    let width = chunk.shapes.iter().map(Shape::width).max().unwrap_or(0);
    write_varint(width as u64, packed);
    for bucket in 0..width {
        let count = |row| chunk.count_at(row, bucket) as i64;
        pack_integers(&Vec::from_iter((0..chunk.len()).map(count)), packed);
    }
}

/// Appends some `rows` of a chunk to `into`. Gives `None` if the bytes are no such chunk.
pub fn unpack(
    (times, bytes): (&Times, &[u8]),
    rows: Range<usize>,
    (descriptor, parts): (&Descriptor, Parts),
    into: &mut Samples,
) -> Option<()> {
    let stored = Parts::ALL.of_kind(descriptor.metric.kind);
    let parts = parts.of_kind(descriptor.metric.kind);
    into.time.extend_from_slice(times.time.get(rows.clone())?);
    if parts.has(Parts::START) {
        into.start.extend_from_slice(times.start.get(rows.clone())?);
    }
    let mut columns = Unpacker::new(bytes, times.time.len(), rows.clone());
    let order = [Parts::VALUE, Parts::EXCESS, Parts::SUM, Parts::EXTREMES, Parts::BUCKETS];
    let last = if parts.has(Parts::REST) {
        Some(order.len())
    } else {
        order.iter().rposition(|it| parts.has(*it))
    };
    for part in order.into_iter().take(last.map_or(0, |last| last + 1)).filter(|it| stored.has(*it))
    {
        columns.skips = !parts.has(part);
        match part {
            Parts::VALUE => columns.doubles(&mut into.value)?,
            Parts::EXCESS => columns.extend(&mut into.excess, |it| it)?,
            Parts::SUM => columns.doubles(&mut into.sum)?,
            Parts::EXTREMES => {
                columns.doubles(&mut into.min).and(columns.doubles(&mut into.max))?
            }
            _ => unpack_buckets(&mut columns, descriptor, into)?,
        }
    }
    if parts.has(Parts::REST) {
        let lines = match columns.rest() {
            [] => String::new(),
            frame => String::from_utf8(zstd::decode_all(frame).ok()?).ok()?,
        };
        into.rest
            .extend(lines.split('\n').chain(std::iter::repeat("")).take(rows.end).skip(rows.start));
    }
    Some(())
}

fn unpack_buckets(
    columns: &mut Unpacker,
    descriptor: &Descriptor,
    into: &mut Samples,
) -> Option<()> {
    let (sizes, first) = (columns.integers()?, into.shapes.len());
    let (table, rows) = (u32::try_from(into.counts.len()).ok()?, sizes.len() as u32);
    let is_explicit = descriptor.metric.kind == MetricKind::Histogram && rows > 0;
    let layout = if is_explicit { into.layout_for(descriptor, 0, Double(0.0)) } else { 0 };
    into.shapes.extend((0..rows).zip(sizes).map(|(row, size)| Shape {
        layout,
        place: Place { table, rows, row },
        sizes: [size as u32, 0],
        ..Shape::default()
    }));
    if descriptor.metric.kind == MetricKind::ExponentialHistogram {
        unpack_exponential(columns, descriptor, first, into)?;
    }
    let width = usize::try_from(columns.varint()?).ok()?;
    // Each column takes at least a byte, which bounds what a damaged width can allocate.
    if width > columns.rest().len() || into.shapes[first..].iter().any(|it| it.width() > width) {
        return None;
    }
    // A table without a column would start where the next one does.
    into.counts.extend((width == 0).then_some(0));
    (0..width).try_for_each(|_| columns.extend(&mut into.counts, |count| count as u64))
}

/// Completes the shapes from the `first` on.
fn unpack_exponential(
    columns: &mut Unpacker,
    descriptor: &Descriptor,
    first: usize,
    into: &mut Samples,
) -> Option<()> {
    let mut column = || columns.integers();
    let (sizes, offsets, zeros) = (column()?, [column()?, column()?], column()?);
    let (scales, thresholds) = (column()?, column()?);
    let mut row = 0;
    for alike in Vec::from_iter(scales.into_iter().zip(thresholds)).chunk_by(|a, b| a == b) {
        let (scale, bits) = alike[0];
        let layout = into.layout_for(descriptor, scale as i32, Double(f64::from_bits(bits as u64)));
        for shape in &mut into.shapes[first + row..][..alike.len()] {
            (shape.layout, shape.sizes[1], shape.zero_count) =
                (layout, sizes[row] as u32, zeros[row] as u64);
            shape.offsets = [offsets[0][row] as i32, offsets[1][row] as i32];
            row += 1;
        }
    }
    Some(())
}
