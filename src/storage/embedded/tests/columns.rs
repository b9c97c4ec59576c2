//! A database gives back the very bits that it took, whatever their pattern.

use rand::prelude::*;

use super::*;
use crate::model::Texts;
use crate::storage::embedded::backend::database::{
    Append, FieldType, Read, Reader, Slice, Table, TableField, Values,
};
use crate::storage::embedded::disk::files;
use crate::storage::embedded::disk::inventory::Inventory;
use crate::storage::embedded::disk::sealed_files::SealedFiles;

const TABLES: &[Table] = &[Table {
    name: "samples",
    group_rows: 100,
    fields: &[
        TableField { name: "stream", kind: FieldType::Index },
        TableField { name: "number", kind: FieldType::Integer },
        TableField { name: "value", kind: FieldType::Double },
        TableField { name: "trace_id", kind: FieldType::TraceId },
        TableField { name: "body", kind: FieldType::Text },
    ],
}];

const AWKWARD_DOUBLES: [f64; 8] =
    [-0.0, 0.5, f64::NAN, f64::INFINITY, f64::MIN, 9007199254740994.0, i64::MAX as f64, -7.0];

/// Stretches of each pattern, longer than an encoding is kept, so that each gets chosen and then
/// meets data that it does not suit.
fn numbers(random: &mut SmallRng) -> Vec<i64> {
    let few: [i64; 8] = random.random();
    let cycle = Vec::from_iter((0..40).map(|_| random.random::<i64>()));
    let number = |row: usize| match row / 1700 {
        0 => 0,
        1 => random.random(),
        2 => 3 * row as i64,
        3 => few[random.random_range(0..8)],
        4 => cycle[row % 40],
        _ => [i64::MIN, i64::MAX, 0, -1][random.random_range(0..4)],
    };
    (0..10_050).map(number).collect()
}

fn batch_of(numbers: &[i64]) -> Batch {
    let double = |number: &i64| match number.rem_euclid(3) {
        0 => *number as f64,
        1 => *number as f64 / 1e18,
        _ => AWKWARD_DOUBLES[(number >> 8).rem_euclid(8) as usize],
    };
    let text = |number: &i64| if *number == 0 { String::new() } else { format!("é\0{number}") };
    Batch {
        stream: numbers.iter().map(|number| *number as u32).collect(),
        time: numbers.to_vec(),
        value: numbers.iter().map(double).collect(),
        trace_id: numbers.iter().map(|n| TraceId(i128::from(*n).to_le_bytes())).collect(),
        body: numbers.iter().map(text).collect::<Texts>(),
        ..Batch::default()
    }
}

fn append_of(batch: &Batch) -> Append<'_> {
    let columns = vec![
        Slice::Indexes(&batch.stream),
        Slice::Integers(&batch.time),
        Slice::Doubles(&batch.value),
        Slice::TraceIds(&batch.trace_id),
        Slice::Texts(&batch.body),
    ];
    Append { table: &TABLES[0], rows: batch.len(), columns }
}

/// Compares the rows as text, in which NaN equals NaN and the two zeros differ.
fn assert_holds(reader: &dyn Reader, expected: Batch) {
    let (table, all) = (&TABLES[0], 0..u32::MAX - 1);
    let read =
        Read { table, fields: table.fields.to_vec(), positions: vec![all], conditions: Vec::new() };
    let expected = [
        Values::Indexes(expected.stream),
        Values::Integers(expected.time),
        Values::Doubles(expected.value),
        Values::TraceIds(expected.trace_id),
        Values::Texts(expected.body),
    ];
    let columns = reader.read(&read).unwrap().columns;
    for ((read, expected), field) in columns.iter().zip(expected).zip(table.fields) {
        assert!(format!("{read:?}") == format!("{expected:?}"), "{} differs", field.name);
    }
}

#[test]
fn columns_come_back_from_a_head_its_seal_and_a_load() {
    for &kind in ENGINES {
        let dirs = [(); 4].map(|()| tempfile::tempdir().unwrap());
        let [store, head, sealed, loaded] = dirs.each_ref().map(|dir| dir.path());
        let engine = open_idle(kind, store, 1 << 20);
        let database = &engine.store.context.database;
        let numbers = numbers(&mut SmallRng::seed_from_u64(1));

        let mut writer = database.open_head(head, TABLES).unwrap();
        let mut loader = database.create_sealed(loaded, TABLES).unwrap();
        for batch in numbers.chunks(1230).map(batch_of) {
            assert!(writer.commit(&[append_of(&batch)]).is_ok());
            loader.append(&append_of(&batch)).unwrap();
        }
        let is_linked = loader.finish().and(writer.link(sealed)).unwrap();
        let open = |dir: &Path| {
            let inventory = Inventory::record(files::list(dir).unwrap(), dir).unwrap();
            let cache = engine.store.context.cache.clone();
            database.open_sealed(SealedFiles::new(dir.into(), inventory, cache))
        };
        for reader in
            [writer.reader(), open(loaded)].into_iter().chain(is_linked.then(|| open(sealed)))
        {
            assert_holds(&*reader, batch_of(&numbers));
        }
    }
}
