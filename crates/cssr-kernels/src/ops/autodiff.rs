//! Adds a fused operation to Burn's autodiff graph.

use std::fmt;
use std::sync::Arc;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend};

/// Makes `output` a graph node over `inputs`. `backward` maps the gradient of `output` to the
/// gradients of `inputs`; those of untracked inputs are discarded.
pub fn register_backward<B: Backend, C: CheckpointStrategy, const N: usize>(
    inputs: [NodeGuard; N],
    output: FloatTensor<B>,
    backward: impl Fn(FloatTensor<B>) -> [FloatTensor<B>; N] + Send + Sync + 'static,
) -> FloatTensor<Autodiff<B, C>> {
    match Backward::<B, N>::prepare::<C>(FusedOperation, inputs).compute_bound().stateful() {
        OpsKind::Tracked(node) => node.finish(BackwardFn(Arc::new(backward)), output),
        OpsKind::UnTracked(node) => node.finish(output),
    }
}

#[derive(Debug)]
struct FusedOperation;

#[derive(Clone)]
struct BackwardFn<T, const N: usize>(Arc<dyn Fn(T) -> [T; N] + Send + Sync>);

impl<T, const N: usize> fmt::Debug for BackwardFn<T, N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("BackwardFn")
    }
}

impl<B: Backend, const N: usize> Backward<B, N> for FusedOperation {
    type State = BackwardFn<FloatTensor<B>, N>;

    fn backward(self, ops: Ops<Self::State, N>, grads: &mut Gradients, _: &mut Checkpointer) {
        let grad_inputs = ops.state.0(grads.consume::<B>(&ops.node));
        for (parent, grad_input) in ops.parents.into_iter().zip(grad_inputs) {
            if let Some(parent) = parent {
                grads.register::<B>(parent.id, grad_input);
            }
        }
    }
}
