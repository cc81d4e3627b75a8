//! A minimal DINOv2 with random weights.

use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

const HIDDEN_SIZE: usize = 32;
pub const CONFIG: &str = r#"{"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 1, "mlp_ratio": 1,
    "num_attention_heads": 2, "patch_size": 14, "image_size": 28, "layer_norm_eps": 1e-6}"#;

/// Writes `config.json` and `model.safetensors` into `directory`, and returns their paths.
pub fn write_backbone(directory: &Path, seed: u64) -> [PathBuf; 2] {
    let mut rng = SmallRng::seed_from_u64(seed);
    write_backbone_with(directory, |_| rng.random_range(-0.5..0.5))
}

/// Like [`write_backbone`], with each weight from `get_weight(tensor_name)`.
pub fn write_backbone_with(
    directory: &Path,
    mut get_weight: impl FnMut(&str) -> f32,
) -> [PathBuf; 2] {
    let mut shapes = vec![
        ("embeddings.cls_token".to_owned(), vec![1, 1, HIDDEN_SIZE]),
        ("embeddings.position_embeddings".into(), vec![1, 5, HIDDEN_SIZE]),
    ];
    let mut add_layer = |name: String, weight_shape: &[usize]| {
        shapes.push((format!("{name}.weight"), weight_shape.into()));
        shapes.push((format!("{name}.bias"), vec![HIDDEN_SIZE]));
    };
    add_layer("embeddings.patch_embeddings.projection".into(), &[HIDDEN_SIZE, 3, 14, 14]);
    for name in ["layernorm", "encoder.layer.0.norm1", "encoder.layer.0.norm2"] {
        add_layer(name.into(), &[HIDDEN_SIZE]);
    }
    for name in ["attention.query", "attention.key", "attention.value", "output.dense"] {
        add_layer(format!("encoder.layer.0.attention.{name}"), &[HIDDEN_SIZE; 2]);
    }
    for name in ["fc1", "fc2"] {
        add_layer(format!("encoder.layer.0.mlp.{name}"), &[HIDDEN_SIZE; 2]);
    }
    for name in ["layer_scale1", "layer_scale2"] {
        shapes.push((format!("encoder.layer.0.{name}.lambda1"), vec![HIDDEN_SIZE]));
    }
    let tensors = shapes.into_iter().map(|(name, shape)| {
        let element_count: usize = shape.iter().product();
        let values = (0..element_count).map(|_| get_weight(name.as_str())).collect();
        (name, shape, values)
    });
    let paths = ["config.json", "model.safetensors"].map(|name| directory.join(name));
    fs::create_dir_all(directory).unwrap();
    fs::write(&paths[0], CONFIG).unwrap();
    fs::write(&paths[1], encode_safetensors(tensors.collect())).unwrap();
    paths
}

/// Serialises `(name, shape, values)` tuples.
pub fn encode_safetensors(tensors: Vec<(String, Vec<usize>, Vec<f32>)>) -> Vec<u8> {
    let views = tensors.iter().map(|(name, shape, values)| {
        let bytes = bytemuck::cast_slice(values);
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}
