use burn::tensor::{Bool, DType, Device, Tensor};
use cssr_kernels::tensor::{cast_if_needed, create_f32_tensor, swap_adjacent_dims};
use cssr_kernels::{KernelBackend, PixelMap};

use crate::error::Error;

/// A batch of a backbone's output. Heads and recognizers take anything that converts into it:
///
/// | Tensor | Shape | Pixels |
/// |---|---|---|
/// | `Tensor<4>`, feature maps | `[batch, channels, height, width]` | height × width |
/// | `Tensor<3>`, tokens | `[batch, tokens, channels]` | tokens |
/// | `Tensor<2>`, pooled embeddings | `[batch, channels]` | 1 |
///
/// Half-precision features are cast to `f32`, and so are `f64` features on a GPU.
#[derive(Debug, Clone)]
pub struct Features {
    pixels: PixelMap,
    map_size: Option<[usize; 2]>,
    /// The result of [`Self::pooled`], if it has been computed ahead.
    mean_pixels: Option<Tensor<2>>,
}

impl Features {
    /// Tokens `[batch, tokens, channels]`, of which those marked `true` in `padding` are ignored.
    ///
    /// A sequence of padding only counts as all-zero features.
    ///
    /// # Errors
    ///
    /// [`Error::MaskShapeMismatch`] unless `padding` is `[batch, tokens]`, or [`Error::NoPixels`].
    pub fn padded(tokens: Tensor<3>, padding: Tensor<2, Bool>) -> Result<Self, Error> {
        let values = Self::from(tokens).pixels.values;
        let [batch_size, _, token_count] = values.dims();
        if token_count == 0 {
            return Err(Error::NoPixels);
        }
        let expected = [batch_size, token_count];
        if padding.dims() != expected {
            return Err(Error::MaskShapeMismatch { expected, actual: padding.dims() });
        }
        let mask = padding.clone().bool_not().float().cast(values.dtype());
        // A row of zeros becomes a row of ones.
        let mask = mask.clone() - mask.max_dim(1) + 1.0;
        let padding = padding.unsqueeze_dim::<3>(1).expand(values.shape());
        let weights = Some(mask.clone() / mask.sum_dim(1));
        Ok(Self {
            pixels: PixelMap { values: values.mask_fill(padding, 0.0), weights },
            map_size: None,
            mean_pixels: None,
        })
    }

    /// Copies row-major `values` with one of the shapes [above](Self), for a program without tensors.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidShape`] unless `shape` has 2 to 4 sizes whose product is the value count.
    pub fn from_slice(values: &[f32], shape: &[usize]) -> Result<Self, Error> {
        let is_matching = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))
            == Some(values.len());
        let device = &Device::flex();
        match *shape {
            [batch_size, channels] if is_matching => {
                Ok(create_f32_tensor(values.into(), [batch_size, channels], device).into())
            }
            [batch_size, token_count, channels] if is_matching => {
                Ok(create_f32_tensor(values.into(), [batch_size, token_count, channels], device)
                    .into())
            }
            [batch_size, channels, height, width] if is_matching => {
                Ok(create_f32_tensor(values.into(), [batch_size, channels, height, width], device)
                    .into())
            }
            _ => Err(Error::InvalidShape { shape: shape.into(), value_count: values.len() }),
        }
    }

    /// `[batch, channels, pixels]`.
    pub fn dims(&self) -> [usize; 3] {
        self.pixels.values.dims()
    }

    /// The values `[batch, channels, pixels]`, which are zero at padding, and the pooling weights.
    pub fn pixels(&self) -> &PixelMap {
        &self.pixels
    }

    /// Whether these are embeddings or 1×1 maps. A sequence of one token is not pooled.
    pub fn is_pooled(&self) -> bool {
        self.map_size == Some([1, 1])
    }

    /// The height and width: `None` for tokens, and 1 × 1 for embeddings.
    pub fn map_size(&self) -> Option<[usize; 2]> {
        self.map_size
    }

    /// The mean over each sample's pixels, `[batch, channels]`.
    pub fn pooled(&self) -> Tensor<2> {
        self.mean_pixels.clone().unwrap_or_else(|| self.pixels.pool_mean().squeeze_dim(2))
    }

    /// Computes [`pooled`](Self::pooled) once, for features that several scores read.
    #[must_use]
    pub fn with_cached_mean(self) -> Self {
        Self { mean_pixels: Some(self.pooled()), ..self }
    }

    /// Checks that there are `channels` channels and at least one pixel.
    ///
    /// # Errors
    ///
    /// [`Error::ChannelMismatch`] or [`Error::NoPixels`].
    pub fn check_shape(&self, channels: usize) -> Result<(), Error> {
        match self.dims() {
            [_, actual, _] if actual != channels => {
                Err(Error::ChannelMismatch { expected: channels, actual })
            }
            [_, _, 0] => Err(Error::NoPixels),
            _ => Ok(()),
        }
    }

    /// The same features in `f32` on `device`, outside any autodiff graph.
    #[must_use]
    pub fn into_inference(self, device: &Device) -> Self {
        fn convert<const D: usize>(tensor: Tensor<D>, device: &Device) -> Tensor<D> {
            cast_if_needed(tensor.without_autodiff(), DType::F32).to_device(device)
        }
        let values = convert(self.pixels.values, device);
        let weights = self.pixels.weights.map(|weights| convert(weights, device));
        Self { pixels: PixelMap { values, weights }, mean_pixels: None, ..self }
    }

    /// The same features as constants of an autodiff graph.
    #[must_use]
    pub fn into_autodiff(self) -> Self {
        let pixels = PixelMap {
            values: self.pixels.values.autodiff(),
            weights: self.pixels.weights.map(Tensor::autodiff),
        };
        Self { pixels, mean_pixels: None, ..self }
    }

    /// For `forward`, which panics on a wrong shape as Burn's modules do.
    pub(crate) fn expect_channels(self, channels: usize) -> Self {
        self.check_shape(channels).unwrap_or_else(|error| panic!("{error}"));
        self
    }

    fn new(values: Tensor<3>, map_size: Option<[usize; 2]>) -> Self {
        // Vulkan has no `tanh` or `exp` in f64.
        let keep_f64 = values.dtype() == DType::F64
            && matches!(
                KernelBackend::for_device(&values.device()),
                KernelBackend::Cpu | KernelBackend::Portable
            );
        let dtype = if keep_f64 { DType::F64 } else { DType::F32 };
        Self {
            pixels: PixelMap { values: cast_if_needed(values, dtype), weights: None },
            map_size,
            mean_pixels: None,
        }
    }
}

impl From<Tensor<4>> for Features {
    fn from(maps: Tensor<4>) -> Self {
        let [.., height, width] = maps.dims();
        Self::new(maps.flatten(2, 3), Some([height, width]))
    }
}

impl From<Tensor<3>> for Features {
    fn from(tokens: Tensor<3>) -> Self {
        Self::new(swap_adjacent_dims(tokens, 1), None)
    }
}

impl From<Tensor<2>> for Features {
    fn from(embeddings: Tensor<2>) -> Self {
        Self::new(embeddings.unsqueeze_dim(2), Some([1, 1]))
    }
}
