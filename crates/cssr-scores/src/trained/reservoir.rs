//! A bounded sample of each class of a stream.

use std::collections::BTreeMap;

use crate::frozen::Samples;
use crate::row_hash::RowHasher;

/// The sample count over all classes, unless [`MIN_CLASS_CAPACITY`] makes it larger.
const CAPACITY: usize = 16_384;
const MIN_CLASS_CAPACITY: usize = 32;

/// Keeps the distinct rows of each class that have the lowest hashes, so the result depends neither
/// on their order nor on how they were sharded.
#[derive(Debug, Clone)]
pub struct ClassReservoir {
    hasher: RowHasher,
    class_capacity: usize,
    /// For each class, from a row's hash to the row and its interaction.
    classes: Vec<BTreeMap<u64, (Vec<f32>, f32)>>,
}

/// The kept rows, interleaved round-robin by class, so that every prefix is balanced.
pub struct BalancedSample {
    values: Vec<f32>,
    labels: Vec<i64>,
    class_count: usize,
    /// The interaction that was added with each row.
    pub interactions: Vec<f32>,
}

impl BalancedSample {
    pub fn as_samples(&self) -> Samples<'_> {
        Samples { values: &self.values, labels: &self.labels, class_count: self.class_count }
    }
}

impl ClassReservoir {
    pub fn new(class_count: usize, channels: usize) -> Self {
        Self {
            hasher: RowHasher::new(channels),
            class_capacity: (CAPACITY / class_count).max(MIN_CLASS_CAPACITY),
            classes: vec![BTreeMap::new(); class_count],
        }
    }

    pub fn add(&mut self, class: usize, row: &[f32], interaction: f32) {
        let rows = &mut self.classes[class];
        let hash = self.hasher.hash(row);
        if rows.len() == self.class_capacity
            && rows.last_key_value().is_some_and(|(&max_hash, _)| hash > max_hash)
        {
            return;
        }
        rows.insert(hash, (row.to_vec(), interaction));
        if rows.len() > self.class_capacity {
            rows.pop_last();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (class, rows) in other.classes.iter().enumerate() {
            rows.values().for_each(|(row, interaction)| self.add(class, row, *interaction));
        }
    }

    pub fn finish(self) -> BalancedSample {
        let class_count = self.classes.len();
        let mut entries = Vec::new();
        for (class, rows) in self.classes.into_iter().enumerate() {
            entries.extend(rows.into_values().enumerate().map(|(rank, row)| (rank, class, row)));
        }
        entries.sort_by_key(|&(rank, ..)| rank);
        BalancedSample {
            labels: entries.iter().map(|&(_, class, _)| class as i64).collect(),
            interactions: entries.iter().map(|&(.., (_, interaction))| interaction).collect(),
            values: entries.into_iter().flat_map(|(.., (row, _))| row).collect(),
            class_count,
        }
    }
}
