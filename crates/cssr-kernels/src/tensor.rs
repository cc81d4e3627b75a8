//! Transfers and chunking of Burn tensors.

use std::fmt::Display;
use std::ops::Range;

use burn::backend::DispatchTensor;
use burn::tensor::kind::Basic;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};

/// The maximum number of elements in an intermediate tensor of a portable definition.
pub(crate) const PORTABLE_BUFFER_LIMIT: usize = 1 << 23;

/// A device failed while computing or transferring a tensor.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("device execution failed: {cause}; use a smaller batch or another device")]
pub struct ExecutionError {
    /// The message of the device's runtime.
    pub cause: String,
}

impl ExecutionError {
    /// Wraps the error of a failed read.
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string() }
    }
}

/// Copies the elements of `tensor` to the host, in row-major order.
///
/// # Errors
///
/// If the device fails.
pub fn read_to_host<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>, ExecutionError> {
    tensor.try_into_vec_as().map_err(ExecutionError::new)
}

/// Creates an `f32` tensor, regardless of the default dtype of `device`.
pub fn create_f32_tensor<const D: usize>(
    values: Vec<f32>,
    shape: [usize; D],
    device: &Device,
) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), (device, DType::F32))
}

/// Casts `tensor`, without queueing an operation if it already has `dtype`.
pub fn cast_if_needed<const D: usize>(tensor: Tensor<D>, dtype: DType) -> Tensor<D> {
    if tensor.dtype() == dtype { tensor } else { tensor.cast(dtype) }
}

/// Splits `0..len` into consecutive ranges of `chunk_size`, which counts as at least 1.
pub fn split_range(
    len: usize,
    chunk_size: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let chunk_size = chunk_size.clamp(1, len.max(1));
    (0..len).step_by(chunk_size).map(move |start| start..len.min(start + chunk_size))
}

/// Applies `map` to blocks of `rows` and concatenates the results. A block is small enough for
/// `scratch_width` elements per row to fit a CPU's cache or a GPU's buffers.
pub fn map_row_blocks<const D: usize>(
    rows: &Tensor<2>,
    scratch_width: usize,
    map: impl Fn(Tensor<2>) -> Tensor<D>,
) -> Tensor<D> {
    let blocks = split_range(rows.dims()[0], PORTABLE_BUFFER_LIMIT / scratch_width);
    concat_chunks(blocks.map(|block| map(narrow_range(rows, 0, &block))), 0)
}

/// Swaps `dim` with `dim + 1`, without creating a view in which a dimension of size 1 has moved or
/// comes last. Burn 0.22's fusion computes wrong values when it works in place on such a view.
pub fn swap_adjacent_dims(tensor: Tensor<3>, dim: usize) -> Tensor<3> {
    let mut dims = tensor.dims();
    dims.swap(dim, dim + 1);
    match dims {
        _ if dims[dim] == 1 || dims[dim + 1] == 1 => tensor.reshape(dims),
        [_, _, 1] => tensor.swap_dims(dim, dim + 1).flatten::<1>(0, 2).reshape(dims),
        _ => tensor.swap_dims(dim, dim + 1),
    }
}

/// Narrows `dim` to `range`, without queueing an operation if that is the whole dimension.
pub(crate) fn narrow_range<const D: usize, K: Basic>(
    tensor: &Tensor<D, K>,
    dim: usize,
    range: &Range<usize>,
) -> Tensor<D, K> {
    if range.len() == tensor.dims()[dim] {
        tensor.clone()
    } else {
        tensor.clone().narrow(dim, range.start, range.len())
    }
}

/// Concatenates along `dim`, without queueing an operation for a single chunk.
pub(crate) fn concat_chunks<const D: usize, K: Basic>(
    chunks: impl Iterator<Item = Tensor<D, K>>,
    dim: usize,
) -> Tensor<D, K> {
    match <[_; 1]>::try_from(chunks.collect::<Vec<_>>()) {
        Ok([chunk]) => chunk,
        Err(chunks) => Tensor::cat(chunks, dim),
    }
}

/// Casts class indices to the dtype that the kernels read. An overflowing index stays out of range.
pub(crate) fn cast_to_i32(classes: Tensor<1, Int>) -> Tensor<1, Int> {
    match classes.dtype() {
        DType::I32 => classes,
        DType::I64 => classes.clamp(-1, i32::MAX).cast(DType::I32),
        _ => classes.cast(DType::I32),
    }
}

/// Backend extensions take no optional tensor, so an absent one is passed as `placeholder`.
pub(crate) fn unwrap_or_placeholder<const D: usize>(
    tensor: Option<Tensor<D>>,
    placeholder: &Tensor<3>,
) -> DispatchTensor {
    tensor.map_or_else(|| placeholder.clone().into_dispatch(), Tensor::into_dispatch)
}
