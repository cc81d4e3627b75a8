//! timm's ResNets, as a [`Backbone`].

use std::sync::{Arc, OnceLock};

use burn::module::{Param, RunningState};
use burn::tensor::{Device, Tensor};
use cssr_kernels::{KernelBackend, Kernels};
use cssr_pretrained::Error;
use cssr_pretrained::weights::{Weights, copy_to_device};

use crate::network::folding::fold_batch_norms;
use crate::network::layer::{Layer, run_layers};
use crate::network::{Architecture, Backbone, BackboneConfig};

#[derive(Debug, Clone)]
pub struct ResNet {
    pub backbone: Backbone,
    /// The backbone's layers for the CPU kernels, created on first use.
    folded_layers: Arc<OnceLock<Vec<Layer>>>,
}

impl ResNet {
    pub fn load(
        architecture: Architecture,
        image_size: usize,
        weights: &Weights,
        device: &Device,
    ) -> Result<Self, Error> {
        let config = BackboneConfig { architecture, image_size, has_projection: false };
        let mut backbone = config.init(0, device);
        let (stem, body) = backbone.layers.split_at_mut(2);
        load_conv_norms(stem, weights, device, |_| ["conv1".into(), "bn1".into()])?;
        let mut stage = 0;
        let mut block_index = 0;
        for layer in body {
            let Layer::Residual(block) = layer else { continue };
            // After the first stage, a block starts a stage exactly if it has a shortcut.
            if stage == 0 || !block.shortcut.is_empty() {
                stage += 1;
                block_index = 0;
            } else {
                block_index += 1;
            }
            let prefix = format!("layer{stage}.{block_index}");
            load_conv_norms(&mut block.branch, weights, device, |index| {
                [format!("{prefix}.conv{index}"), format!("{prefix}.bn{index}")]
            })?;
            load_conv_norms(&mut block.shortcut, weights, device, |_| {
                [format!("{prefix}.downsample.0"), format!("{prefix}.downsample.1")]
            })?;
        }
        Ok(Self { backbone, folded_layers: Arc::default() })
    }

    /// Returns the global average of the feature maps, `[batch_size, channels]`.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        if KernelBackend::runs_on_cpu(&images) {
            let layers = self.folded_layers.get_or_init(|| fold_batch_norms(&self.backbone.layers));
            let maps = run_layers(layers, images.permute([0, 2, 3, 1]));
            return maps.flatten::<3>(1, 2).mean_dim(1).squeeze_dim(1);
        }
        let uses_tensor_cores = KernelBackend::for_tensor(&images).uses_tensor_cores();
        let compute_embeddings = || -> Tensor<2> {
            self.backbone.forward(images).flatten::<3>(2, 3).mean_dim(2).squeeze_dim(2)
        };
        // With `bf16` activations, a GPU's embeddings would not match the CPU's.
        if uses_tensor_cores {
            Kernels::Float32.scope(compute_embeddings)
        } else {
            compute_embeddings()
        }
    }
}

/// Loads consecutive pairs of a convolution and a normalisation. `get_names` maps the 1-based index
/// of a pair to the names of its two layers in the checkpoint.
fn load_conv_norms(
    layers: &mut [Layer],
    weights: &Weights,
    device: &Device,
    get_names: impl Fn(usize) -> [String; 2],
) -> Result<(), Error> {
    for (index, pair) in (1..).zip(layers.chunks_mut(2)) {
        let [Layer::Convolution(convolution), Layer::Norm(norm)] = pair else { continue };
        let [convolution_name, norm_name] = get_names(index);
        let size = convolution.window.size;
        let [fan_in, output_channels] = convolution.kernel.dims();
        let shape = [output_channels, fan_in / (size * size), size, size];
        let kernel = weights.read_tensor(&format!("{convolution_name}.weight"), shape)?;
        let kernel = kernel.permute([2, 3, 1, 0]).reshape([fan_in, output_channels]);
        convolution.kernel = Param::from_tensor(copy_to_device(kernel, device));

        let load_rows = |names: [&str; 2]| -> Result<Tensor<2>, Error> {
            let [first, second] = names
                .map(|name| weights.read_tensor(&format!("{norm_name}.{name}"), [output_channels]));
            Ok(copy_to_device(Tensor::stack(vec![first?, second?], 0), device))
        };
        norm.affine = Param::from_tensor(load_rows(["weight", "bias"])?);
        norm.running = RunningState::new(load_rows(["running_mean", "running_var"])?);
    }
    Ok(())
}
