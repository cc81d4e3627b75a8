//! Slice access to Flex tensors.

use std::ops::Range;

use burn::backend::{Flex, TensorMetadata, flex::FlexTensor};
use burn::tensor::{Element, Shape, Tensor, TensorData};

use super::copy::Strided;

/// A strided view of an `f32` tensor of rank 3.
#[derive(Clone, Copy)]
pub struct View<'a> {
    data: &'a [f32],
    /// The size of each axis.
    pub dims: [usize; 3],
    /// The stride of each axis, in elements.
    pub strides: [usize; 3],
}

impl<'a> View<'a> {
    /// Borrows `tensor`, first replacing it with a contiguous copy if it has a negative stride.
    pub fn new(tensor: &'a mut FlexTensor) -> Self {
        if tensor.layout().strides().iter().any(|&stride| stride < 0) {
            *tensor = tensor.to_contiguous();
        }
        let layout = tensor.layout();
        Self {
            data: tensor.storage().get(layout.start_offset()..).unwrap_or_default(),
            dims: tensor.shape().dims(),
            strides: std::array::from_fn(|axis| layout.strides()[axis] as usize),
        }
    }

    /// Narrows the first axis to `samples`.
    #[inline(always)]
    pub fn slice_batch(self, samples: Range<usize>) -> Self {
        let data = &self.data[samples.start * self.strides[0]..];
        Self { data, dims: [samples.len(), self.dims[1], self.dims[2]], ..self }
    }

    /// The matrix over the last two axes whose element (0, 0) is at `origin`.
    #[inline(always)]
    pub fn matrix_at(&self, origin: [usize; 3]) -> Strided<&'a [f32]> {
        let offset: usize =
            origin.iter().zip(self.strides).map(|(index, stride)| index * stride).sum();
        Strided { data: &self.data[offset..], strides: [self.strides[1], self.strides[2]] }
    }
}

/// A tensor that is contiguous in row-major order.
pub struct Contiguous(FlexTensor);

impl Contiguous {
    /// Copies `tensor` only if it is not contiguous.
    pub fn new(tensor: FlexTensor) -> Self {
        Self(if tensor.is_contiguous() { tensor } else { tensor.to_contiguous() })
    }

    /// The elements, in row-major order.
    pub fn values<E: Element + bytemuck::Pod>(&self) -> &[E] {
        let layout = self.0.layout();
        &self.0.storage()[layout.start_offset()..][..layout.num_elements()]
    }

    /// The elements, which are copied first if the storage is shared with another tensor.
    pub fn values_mut(&mut self) -> &mut [f32] {
        let offset = self.0.layout().start_offset();
        let len = self.0.layout().num_elements();
        &mut self.0.storage_mut()[offset..][..len]
    }

    /// Unwraps the tensor.
    pub fn into_tensor(self) -> FlexTensor {
        self.0
    }
}

/// Wraps row-major `values` in a tensor, without a copy.
pub fn create_flex_tensor<E: Element>(values: Vec<E>, shape: impl Into<Shape>) -> FlexTensor {
    FlexTensor::from_data(TensorData::new(values, shape))
}

/// Detaches `tensor` from autodiff and unwraps its primitive. Panics unless its backend is Flex.
pub fn into_flex<const D: usize>(tensor: Tensor<D>) -> FlexTensor {
    tensor
        .without_autodiff()
        .try_into_primitive::<Flex>()
        .expect("a CPU kernel requires a tensor on the Flex backend")
}
