//! Draws the keys and the values of questions from a sample of the rows.

use rand::prelude::*;

use super::ask::{Key, Place, Row, Test, Value};
use crate::profile::Plan;
use crate::profile::fleet::system::Instance;
use crate::profile::fleet::{Source, draw};

const SAMPLE_ROWS: u64 = 4000;

pub struct Draw<R> {
    pub random: SmallRng,
    pub sample: Vec<R>,
}

impl<R: Row> Draw<R> {
    pub fn new(plan: &Plan, mut source: impl Source<Row = R>) -> Self {
        let mut sample = Vec::new();
        source.make(SAMPLE_ROWS, |_, row| sample.push(row));
        Self { random: draw::stream(plan.seed, draw::Stream::Questions), sample }
    }

    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.random_range(0..all.len())]
    }

    /// What `find` finds from a drawn row on. Some row must.
    pub fn find<T>(&mut self, mut find: impl FnMut(&R, &mut SmallRng) -> Option<T>) -> T {
        let (before, after) = self.sample.split_at(self.random.random_range(0..self.sample.len()));
        let found = after.iter().chain(before).find_map(|row| find(row, &mut self.random));
        found.expect("a sample has each kind of row")
    }

    pub fn value(&mut self, key: Key<R>) -> Value {
        self.find(|row, _| (key.value)(row))
    }

    pub fn equal(&mut self, keys: &[Key<R>]) -> Test<R> {
        let key = self.pick(keys);
        Test::Equal(key, self.value(key))
    }

    pub fn not_equal(&mut self, keys: &[Key<R>]) -> Test<R> {
        let key = self.pick(keys);
        Test::NotEqual(key, self.value(key))
    }

    pub fn either(&mut self, key: Key<R>) -> Test<R> {
        Test::Either(key, [self.value(key), self.value(key)])
    }
}

/// Rows that come from an instance, and so have the keys of its resource.
pub trait OfInstance: Sized {
    fn instance(&self) -> Instance;

    const SERVICE: Key<Self> = resource_key("service.name", |row| of_resource(row, 0));
    const VERSION: Key<Self> = resource_key("service.version", |row| of_resource(row, 2));
    const ZONE: Key<Self> = resource_key("cloud.availability_zone", |row| of_resource(row, 6));
    const HOST: Key<Self> = resource_key("host.name", |row| of_resource(row, 7));
    const POD: Key<Self> = resource_key("k8s.pod.name", |row| of_resource(row, 8));
}

const fn resource_key<R>(name: &'static str, value: fn(&R) -> Option<Value>) -> Key<R> {
    Key { name, place: Place::Resource, value }
}

fn of_resource(row: &impl OfInstance, index: usize) -> Option<Value> {
    Some(Value::Text(row.instance().attribute(index)))
}
