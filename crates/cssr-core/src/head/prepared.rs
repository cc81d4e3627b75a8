use burn::module::Module;
use burn::tensor::Tensor;

use super::any::Head;
use super::output::HeadOutput;
use crate::features::Features;

/// A head in inference mode, whose weights are computed from its parameters only once.
#[derive(Debug, Clone)]
pub struct PreparedHead {
    head: Head,
    autoencoders: Option<[Tensor<3>; 2]>,
}

impl PreparedHead {
    /// Detaches `head` from autodiff.
    pub fn new(head: &Head) -> Self {
        let head = head.valid();
        let autoencoders = match &head {
            Head::Cssr(head) => Some(head.compute_autoencoders()),
            Head::Points(_) | Head::Linear(_) => None,
        };
        Self { head, autoencoders }
    }

    /// The head itself.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// As [`Head::forward`].
    pub fn forward(&self, features: Features) -> HeadOutput {
        match (&self.head, &self.autoencoders) {
            (Head::Cssr(head), Some(weights)) => head.forward_with(weights.clone(), features),
            (head, _) => head.forward(features),
        }
    }
}
