//! The CPU runtime: SIMD vectors, a register-tiled matmul, strided copies, buffers and threads.

mod buffer;
mod copy;
mod dispatch;
mod integer;
mod lanes;
mod math;
mod matmul;
mod quantize;
mod tensors;
mod threads;
mod tiles;

pub use buffer::{Buffer, set_buffer_pool_limit};
#[cfg(feature = "backbone")]
pub use copy::copy_short;
pub use copy::{Strided, copy_block, prefetch};
pub use dispatch::{Kernel, dispatch, dispatch_matmul, lane_count, supports_quantization};
pub use lanes::Lanes;
pub use math::exponentiate_tile;
pub(crate) use matmul::for_each_row;
pub use matmul::{matmul, pack_panels};
pub use pulp::Simd;
pub use quantize::{Panels, get_quantized_len, multiply_quantized, quantize_panels, quantize_rows};
pub use tensors::{Contiguous, View, create_flex_tensor, into_flex};
#[cfg(feature = "backbone")]
pub use threads::sum_over_ranges;
pub use threads::{
    choose_thread_count, for_each, map, set_spin_duration, split_off_front, split_triangle_rows,
    sum_buffers,
};
pub use tiles::{pack_tiles, unpack_tiles};
