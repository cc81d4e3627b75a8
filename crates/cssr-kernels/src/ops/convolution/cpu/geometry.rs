use burn::backend::{TensorMetadata, flex::FlexTensor};

use crate::cpu;
use crate::ops::convolution::Window;

/// The dimensions of one convolution.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub window: Window,
    pub batch_size: usize,
    /// The input's height.
    pub height: usize,
    /// The input's width.
    pub width: usize,
    pub in_channels: usize,
    pub out_channels: usize,
}

impl Geometry {
    pub fn new(maps: &FlexTensor, kernel: &FlexTensor, window: Window) -> Self {
        let [batch_size, height, width, in_channels] = maps.shape().dims();
        Self { window, batch_size, height, width, in_channels, out_channels: kernel.shape()[1] }
    }

    #[inline(always)]
    pub fn output_height(self) -> usize {
        self.window.output_size(self.height)
    }

    #[inline(always)]
    pub fn output_width(self) -> usize {
        self.window.output_size(self.width)
    }

    /// The element count of one input image.
    pub fn input_image_len(self) -> usize {
        self.height * self.width * self.in_channels
    }

    /// The element count of one output image.
    pub fn output_image_len(self) -> usize {
        self.output_height() * self.output_width() * self.out_channels
    }

    /// The element count of one output pixel's receptive field.
    #[inline(always)]
    pub fn patch_len(self) -> usize {
        self.window.size.pow(2) * self.in_channels
    }

    pub fn thread_count(self) -> usize {
        cpu::choose_thread_count(self.batch_size * self.output_image_len() * self.patch_len())
    }
}
