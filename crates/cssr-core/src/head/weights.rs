//! Validates configs and initialises weights.

use burn::module::Param;
use burn::tensor::{Device, Distribution, Tensor, TensorData};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::error::Error;

/// The maximum number of elements in one weight tensor of a head (4 GiB in `f32`).
pub const MAX_PARAMETERS: usize = 1 << 30;

/// Checks the named dimensions of a head's largest weight.
pub(super) fn check_sizes(sizes: &[(&'static str, usize)]) -> Result<(), Error> {
    if let Some(&(setting, _)) = sizes.iter().find(|(_, size)| *size == 0) {
        return Err(Error::ZeroSize { setting });
    }
    let shape = sizes.iter().map(|&(_, size)| size);
    if shape.clone().fold(1, usize::saturating_mul) > MAX_PARAMETERS {
        return Err(Error::TooManyParameters { shape: shape.collect(), limit: MAX_PARAMETERS });
    }
    Ok(())
}

pub(super) fn check_positive(setting: &'static str, value: f64) -> Result<(), Error> {
    if value > 0.0 && (value as f32).is_normal() {
        Ok(())
    } else {
        Err(Error::NotPositive { setting, value })
    }
}

/// Samples initial weights from its own generator if seeded, otherwise from the device's.
pub(super) struct WeightSampler<'a> {
    rng: Option<SmallRng>,
    device: &'a Device,
}

impl<'a> WeightSampler<'a> {
    pub fn new(seed: Option<u64>, device: &'a Device) -> Self {
        Self { rng: seed.map(SmallRng::seed_from_u64), device }
    }

    /// Uniform in ±1/√`fan_in`.
    pub fn sample_uniform<const D: usize>(
        &mut self,
        shape: [usize; D],
        fan_in: usize,
    ) -> Tensor<D> {
        let bound = (fan_in as f32).sqrt().recip();
        let Some(rng) = &mut self.rng else {
            let distribution = Distribution::Uniform((-bound).into(), bound.into());
            return Tensor::random(shape, distribution, self.device);
        };
        let values = (0..shape.iter().product()).map(|_: usize| rng.random_range(-bound..bound));
        Tensor::from_data(TensorData::new(values.collect(), shape), self.device)
    }
}

pub(super) fn check_shape<const D: usize>(
    name: &'static str,
    weight: &Tensor<D>,
    expected: [usize; D],
) -> Result<(), Error> {
    if weight.dims() != expected {
        let actual = weight.dims().into();
        return Err(Error::WeightShapeMismatch { name, expected: expected.into(), actual });
    }
    Ok(())
}

pub(super) fn create_parameter<const D: usize>(weight: Tensor<D>) -> Param<Tensor<D>> {
    Param::from_tensor(weight.detach())
}
