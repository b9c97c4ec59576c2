//! Many streams, as pairs of a source and a shape.
//!
//! A stream's *shape* is all of it but its source. The instances of a service emit the same shapes,
//! so 30,000 streams may be only 60 sources and 1,500 shapes.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Batch, Signal, Source, Stream, Template};

#[derive(Clone)]
pub struct StreamTable {
    pub signal: Signal,
    pub factors: Arc<Factors>,
    pub pairs: Arc<StreamPairs>,
}

#[derive(Default)]
pub struct Factors {
    pub sources: Vec<Arc<Source>>,
    /// A stream of each shape. Its source means nothing.
    pub shapes: Vec<Arc<Stream>>,
}

/// Each stream's indexes into the [`Factors`].
#[derive(Default)]
pub struct StreamPairs {
    pub sources: Vec<u32>,
    pub shapes: Vec<u32>,
}

impl StreamTable {
    pub fn of(signal: Signal, streams: &[Arc<Stream>]) -> Self {
        let (mut factors, mut pairs) = (Factors::default(), StreamPairs::default());
        let (mut sources, mut shapes) = (HashMap::default(), HashMap::default());
        for stream in streams {
            pairs.sources.push(*sources.entry(stream.source.identity).or_insert_with(|| {
                factors.sources.push(stream.source.clone());
                factors.sources.len() as u32 - 1
            }));
            pairs.shapes.push(*shapes.entry(stream.shape).or_insert_with(|| {
                factors.shapes.push(stream.clone());
                factors.shapes.len() as u32 - 1
            }));
        }
        Self { signal, factors: factors.into(), pairs: pairs.into() }
    }

    pub fn len(&self) -> usize {
        self.pairs.sources.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn stream(&self, id: usize) -> Arc<Stream> {
        let source = &self.factors.sources[self.pairs.sources[id] as usize];
        let shape = &self.factors.shapes[self.pairs.shapes[id] as usize];
        if shape.source.identity == source.identity {
            return shape.clone();
        }
        let (template, attributes) = (Template::sharing(&shape.descriptor), &shape.attributes);
        Stream::shared(self.signal, (source, &template.stored, &attributes.0), || {
            Stream::new(self.signal, source.clone(), &template, attributes.clone())
        })
    }

    /// The first stream of each source.
    pub fn one_for_each_source(&self) -> Vec<Arc<Stream>> {
        let mut is_seen = vec![false; self.factors.sources.len()];
        let is_first =
            |id: &usize| !std::mem::replace(&mut is_seen[self.pairs.sources[*id] as usize], true);
        (0..self.len()).filter(is_first).map(|id| self.stream(id)).collect()
    }

    /// Gives rows that have this table's stream ids the streams that they use.
    pub fn attach(&self, rows: &mut Batch) {
        rows.set_streams(|id| self.stream(id));
    }
}
