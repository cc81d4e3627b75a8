//! Removes and appends classes of a trained head. The logits of the other classes do not change.

use burn::module::Module;
use burn::tensor::{Int, Tensor};

use super::cssr::{CssrHead, CssrHeadConfig};
use super::weights::create_parameter;
use crate::error::Error;

impl CssrHead {
    /// The head without `class`, in inference mode. Later classes move down by one index.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchClass`], or [`Error::NoClassesLeft`] for the only class.
    pub fn remove_class(&self, class: usize) -> Result<Self, Error> {
        let class_count = self.config.classes;
        if class >= class_count {
            return Err(Error::NoSuchClass { name: class.to_string() });
        }
        if class_count == 1 {
            return Err(Error::NoClassesLeft);
        }
        let kept: Vec<_> =
            (0..class_count).filter(|&index| index != class).map(|index| index as i32).collect();
        let indices = Tensor::<1, Int>::from_data(&kept[..], &self.valid().encoder.val().device());
        self.rebuild(
            self.list_class_weights().into_iter().map(|weight| weight.select(0, indices.clone())),
        )
    }

    /// The head with the classes of `other` after its own, in inference mode.
    ///
    /// # Errors
    ///
    /// [`Error::HeadMismatch`] if the configs differ in more than the class count and the seed.
    pub fn append_classes(&self, other: &Self) -> Result<Self, Error> {
        let CssrHeadConfig { classes, seed, .. } = self.config;
        if self.config != (CssrHeadConfig { classes, seed, ..other.config.clone() }) {
            return Err(Error::HeadMismatch);
        }
        let pairs = self.list_class_weights().into_iter().zip(other.list_class_weights());
        self.rebuild(pairs.map(|(own, other)| Tensor::cat(vec![own, other], 0)))
    }

    /// The encoder and the decoder with their anchors, then any linear term's weight and bias. The
    /// first axis of each is the class.
    fn list_class_weights(&self) -> Vec<Tensor<3>> {
        let head = self.valid();
        let linear_parts = head.hybrid.iter().flat_map(|hybrid| [&hybrid.weight, &hybrid.bias]);
        let linear_weights = linear_parts.map(|part| part.val().transpose().unsqueeze_dim(2));
        head.compute_autoencoders().into_iter().chain(linear_weights).collect()
    }

    /// The inverse of [`list_class_weights`](Self::list_class_weights). An anchor depends on the
    /// class index, so the offsets are taken from the new anchors.
    fn rebuild(&self, mut weights: impl Iterator<Item = Tensor<3>>) -> Result<Self, Error> {
        let mut take_weight = || weights.next().expect("every weight of the head is listed");
        let mut autoencoders = [take_weight(), take_weight()];
        let config = CssrHeadConfig { classes: autoencoders[0].dims()[0], ..self.config.clone() };
        if let Some(hybrid) = config.hybrid {
            let anchors = config
                .init_with(autoencoders[0].zeros_like(), autoencoders[1].zeros_like())?
                .compute_autoencoders();
            for (weight, anchor) in autoencoders.iter_mut().zip(anchors) {
                weight.inplace(|weight| (weight - anchor) / hybrid.offset_scale);
            }
        }
        let [encoder, decoder] = autoencoders;
        let mut head = config.init_with(encoder, decoder)?;
        if let Some(hybrid) = &mut head.hybrid {
            let mut take_parameter =
                || create_parameter(take_weight().squeeze_dim::<2>(2).transpose());
            hybrid.weight = take_parameter();
            hybrid.bias = take_parameter();
        }
        Ok(head)
    }
}
