//! A fast hash of embeddings, for sampling that does not depend on their order.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

#[derive(Debug, Clone)]
pub struct RowHasher {
    /// A random multiplier for each channel. A row's hash mixes their dot product with its bits.
    multipliers: Vec<u32>,
}

impl RowHasher {
    pub fn new(channels: usize) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        Self { multipliers: (0..channels).map(|_| rng.next_u32()).collect() }
    }

    pub fn hash(&self, row: &[f32]) -> u64 {
        let products = (row.iter().zip(&self.multipliers))
            .map(|(value, &multiplier)| u64::from(value.to_bits()) * u64::from(multiplier));
        Xoshiro256PlusPlus::seed_from_u64(products.fold(0, u64::wrapping_add)).next_u64()
    }
}
