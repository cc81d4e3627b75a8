//! The fused kernels on `$CSSR_DEVICE` against the portable definitions on the CPU, over random
//! shapes and layouts.

mod composition;
mod head;
mod inference;
mod input;
mod layers;
