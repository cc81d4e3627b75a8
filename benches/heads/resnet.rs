//! timm's pretrained ResNet-18 in stock layers. Only its last stage is fine-tuned.

use burn::module::{Module, Param, RunningState};
use burn::nn::PaddingConfig2d;
use burn::nn::pool::MaxPool2dConfig;
use burn::tensor::{Device, Tensor};
use cssr_pretrained::Hub;
use cssr_pretrained::weights::{Weights, copy_to_device};

use crate::Result;
use crate::convolutional::{Block, ConvNorm, ConvolutionalNetwork};

pub struct ResNet18 {
    /// Everything before the last stage.
    pub stem: ConvolutionalNetwork,
    pub last_stage: ConvolutionalNetwork,
}

impl ResNet18 {
    pub fn load(device: &Device) -> Result<Self> {
        let path = Hub::from_env()?.fetch("timm/resnet18.a1_in1k", None, "model.safetensors")?;
        let bytes = std::fs::read(&path)?;
        let weights = Weights::new(&bytes, &path)?;
        let load_layer = |prefix: &str,
                          [convolution, norm]: [&str; 2],
                          channels: [usize; 2],
                          size,
                          stride|
         -> Result<ConvNorm> {
            let read_vector = |name: &str| -> Result<Tensor<1>> {
                Ok(copy_to_device(
                    weights.read_tensor(&format!("{prefix}{norm}.{name}"), [channels[1]])?,
                    device,
                ))
            };
            let shape = [channels[1], channels[0], size, size];
            let kernel = weights.read_tensor(&format!("{prefix}{convolution}.weight"), shape)?;
            let mut layer = ConvNorm::new(channels, size, stride, device);
            layer.convolution.weight = Param::from_tensor(copy_to_device(kernel, device));
            layer.norm.gamma = Param::from_tensor(read_vector("weight")?);
            layer.norm.beta = Param::from_tensor(read_vector("bias")?);
            layer.norm.running_mean = RunningState::new(read_vector("running_mean")?);
            layer.norm.running_var = RunningState::new(read_vector("running_var")?);
            Ok(layer)
        };
        let pool = MaxPool2dConfig::new([3, 3])
            .with_strides([2, 2])
            .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
        let first = load_layer("", ["conv1", "bn1"], [3, 64], 7, 2)?;
        let mut blocks =
            vec![Block { first, second: None, shortcut: None, pool: Some(pool.init()) }];
        for index in 0..8 {
            let prefix = &format!("layer{}.{}.", index / 2 + 1, index % 2);
            let d_output = 64 << (index / 2);
            let stride = if index % 2 == 0 && index > 0 { 2 } else { 1 };
            let channels = [d_output / stride, d_output];
            let load_shortcut =
                || load_layer(prefix, ["downsample.0", "downsample.1"], channels, 1, 2);
            blocks.push(Block {
                first: load_layer(prefix, ["conv1", "bn1"], channels, 3, stride)?,
                second: Some(load_layer(prefix, ["conv2", "bn2"], [d_output; 2], 3, 1)?),
                shortcut: (stride > 1).then(load_shortcut).transpose()?,
                pool: None,
            });
        }
        let last_stage = ConvolutionalNetwork { blocks: blocks.split_off(7), channels: 512 };
        Ok(Self { stem: ConvolutionalNetwork { blocks, channels: 256 }, last_stage })
    }

    /// A trainable copy of the last stage.
    pub fn fork_last_stage(&self, device: &Device) -> ConvolutionalNetwork {
        let mut copy = self.last_stage.clone();
        // Clones share their running statistics, which training updates.
        for block in &mut copy.blocks {
            for layer in
                [&mut block.first].into_iter().chain(&mut block.second).chain(&mut block.shortcut)
            {
                layer.norm.running_mean = RunningState::new(layer.norm.running_mean.value());
                layer.norm.running_var = RunningState::new(layer.norm.running_var.value());
            }
        }
        copy.train().fork(device)
    }
}
