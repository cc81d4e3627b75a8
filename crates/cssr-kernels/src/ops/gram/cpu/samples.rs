//! The order in which the kernels process samples, and their cost.

use burn::backend::flex::FlexTensor;

use crate::cpu::{Contiguous, View};

/// A sample whose class is in the shard. Ordered by class first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    /// The index of the sample's class within the shard.
    pub class_row: usize,
    pub batch_index: usize,
}

/// Returns the samples whose class is among the `class_count` from `first_class` on, sorted by class
/// so that each class's matrix is loaded into the cache once.
pub fn sort_by_class(classes: FlexTensor, first_class: usize, class_count: usize) -> Vec<Sample> {
    let classes = Contiguous::new(classes);
    let samples = classes.values::<i32>().iter().enumerate().filter_map(|(batch_index, &class)| {
        let class_row = usize::try_from(class).ok()?.checked_sub(first_class)?;
        (class_row < class_count).then_some(Sample { class_row, batch_index })
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort_unstable();
    samples
}

/// The multiply-adds of `sample_count` Gram matrices, with a root and a power counted as 32 each.
pub fn count_multiply_adds(features: &View, sample_count: usize) -> usize {
    let [_, channels, pixel_count] = features.dims;
    sample_count * channels * (channels.div_ceil(2) * (pixel_count + 32) + 32 * pixel_count)
}
