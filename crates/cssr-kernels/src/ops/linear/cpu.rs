//! Each job multiplies a block of input rows by a range of the weights' panels.

use burn::backend::Flex;
use burn::tensor::Tensor;

use super::epilogue::{Activation, Epilogue, OutputTile};
use crate::cpu::{self, Buffer, Contiguous, Kernel, Panels, Simd, Strided, View, into_flex};

/// The maximum rows per job: enough to amortise loading the weights, few enough to stay in cache.
const MAX_BLOCK_ROWS: usize = 96;

/// A linear layer whose weights are packed into panels.
pub struct PackedLinear {
    panels: Buffer,
    is_quantized: bool,
    bias: Contiguous,
    d_input: usize,
    d_output: usize,
}

impl PackedLinear {
    pub fn new(weights: Tensor<2>, bias: Tensor<1>, is_quantized: bool) -> Self {
        let [d_input, d_output] = weights.dims();
        let mut weights = into_flex(weights.unsqueeze::<3>());
        let matrix = View::new(&mut weights).matrix_at([0; 3]);
        let mut panels = cpu::pack_panels(matrix, [d_input, d_output]);
        if is_quantized {
            panels = cpu::quantize_panels(&panels, d_input, d_input * cpu::lane_count());
        }
        Self { panels, is_quantized, bias: Contiguous::new(into_flex(bias)), d_input, d_output }
    }

    pub fn forward(
        &self,
        input: Tensor<2>,
        residual: Option<Tensor<2>>,
        activation: Activation,
    ) -> Tensor<2> {
        let Self { d_input, d_output, .. } = *self;
        let [row_count, column_count] = input.dims();
        assert_eq!(
            column_count, d_input,
            "input dimension mismatch in a linear layer: expected {d_input}, got {column_count}"
        );
        let input = Contiguous::new(into_flex(input));
        let residual = residual.map(into_flex).map(Contiguous::new);
        let epilogue = Epilogue {
            bias: self.bias.values(),
            residual: residual.as_ref().map_or(&[], Contiguous::values),
            activation,
        };
        let thread_count =
            cpu::choose_thread_count(row_count.next_multiple_of(8) * d_input * d_output);
        let mut output = Buffer::scratch(row_count * d_output);
        cpu::for_each(
            thread_count,
            epilogue.split_output(&mut output, d_output, MAX_BLOCK_ROWS, thread_count).into_iter(),
            || (),
            |(), tile| {
                cpu::dispatch_matmul(LinearKernel { layer: self, input: input.values(), tile })
            },
        );
        Tensor::from_primitive::<Flex>(output.into_tensor([row_count, d_output]))
    }
}

struct LinearKernel<'a> {
    layer: &'a PackedLinear,
    input: &'a [f32],
    tile: OutputTile<'a>,
}

impl Kernel for LinearKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { layer, input, mut tile } = self;
        let lhs = Strided::row_major(input, layer.d_input).skip_rows(tile.rows.start);
        let panels = Panels { values: &layer.panels, is_quantized: layer.is_quantized };
        tile.compute_matmul::<S, ROWS>(simd, lhs, layer.d_input, panels);
    }
}
