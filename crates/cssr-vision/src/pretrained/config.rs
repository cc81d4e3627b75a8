//! `config.json` and `preprocessor_config.json`, as transformers and timm write them.

use serde::Deserialize;

use super::dinov2::Dinov2Config;
use crate::preprocessing::Preprocessing;

#[derive(Deserialize)]
#[serde(untagged, expecting = "it describes no network that cssr supports")]
pub enum ModelConfig {
    Dinov2(Dinov2Config),
    Timm { architecture: String, pretrained_cfg: TimmInputConfig },
}

#[derive(Deserialize)]
pub struct TimmInputConfig {
    input_size: [u16; 3],
    interpolation: String,
    crop_pct: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

/// `preprocessor_config.json` of transformers. An absent key has DINOv2's value.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct ProcessorConfig {
    crop_size: Option<Size>,
    size: Option<Size>,
    do_center_crop: Option<bool>,
    do_normalize: Option<bool>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    /// Pillow's index of the filter.
    resample: Option<u8>,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(untagged)]
enum Size {
    Square(u16),
    ShorterEdge { shortest_edge: u16 },
    Rectangle { height: u16, width: u16 },
}

impl Size {
    fn to_square_size(self) -> Option<u32> {
        match self {
            Self::Square(size) | Self::ShorterEdge { shortest_edge: size } => Some(size.into()),
            Self::Rectangle { height, width } => (height == width).then_some(height.into()),
        }
    }
}

impl ProcessorConfig {
    fn derive_preprocessing(&self) -> Option<Preprocessing> {
        let default = Preprocessing::DINOV2;
        let resize_size = self.size.map_or(Some(default.resize_size), Size::to_square_size)?;
        let crop_size = match self.do_center_crop {
            Some(false) => resize_size,
            _ => self.crop_size.map_or(Some(default.crop_size), Size::to_square_size)?,
        };
        let [mut mean, mut std] = match self.do_normalize {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [self.image_mean.unwrap_or(default.mean), self.image_std.unwrap_or(default.std)],
        };
        let max_value = match (self.do_rescale, self.rescale_factor) {
            (Some(false), _) => 255.0,
            (_, factor) => factor.map_or(1.0, |factor| 255.0 * factor),
        };
        mean.iter_mut().chain(&mut std).for_each(|value| *value /= max_value);
        let is_bilinear = match self.resample {
            Some(2) => true,
            Some(3) | None => false,
            Some(_) => return None,
        };
        Some(Preprocessing { resize_size, crop_size, mean, std, is_bilinear, ..default })
    }
}

impl ModelConfig {
    /// The preprocessing of a new model; `None` if the files state an unsupported one.
    pub fn derive_preprocessing(&self, processor: &ProcessorConfig) -> Option<Preprocessing> {
        let Self::Timm { pretrained_cfg: input, .. } = self else {
            return processor.derive_preprocessing();
        };
        let crop_size = input.input_size[1];
        let is_supported = ["bicubic", "bilinear"].contains(&input.interpolation.as_str())
            && (0.5..=1.0).contains(&input.crop_pct);
        is_supported.then(|| Preprocessing {
            resize_size: (f64::from(crop_size) / input.crop_pct) as u32,
            crop_size: crop_size.into(),
            round_margin_to_even: true,
            is_bilinear: input.interpolation == "bilinear",
            mean: input.mean,
            std: input.std,
            ..Preprocessing::DINOV2
        })
    }

    /// Whether the network is supported, and can take the output of `preprocessing`.
    pub fn supports(&self, preprocessing: &Preprocessing) -> bool {
        let Preprocessing { crop_size, resize_size, .. } = *preprocessing;
        let is_network_supported = match self {
            Self::Dinov2(config) => config.is_valid_for(crop_size as usize),
            Self::Timm { architecture, .. } => {
                crop_size > 64
                    && ["resnet18", "resnet34", "resnet50"].contains(&architecture.as_str())
            }
        };
        is_network_supported
            && crop_size <= 1024
            && (preprocessing.keeps_whole_image || resize_size >= crop_size)
            && preprocessing.std.iter().all(|std| std.is_normal())
    }
}
