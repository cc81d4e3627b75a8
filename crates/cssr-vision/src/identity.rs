//! The identity of a pretrained backbone, and the embedding cache that it keys.

use std::path::Path;

use cssr_pretrained::EmbeddingCache;
use serde::{Deserialize, Serialize};

use crate::preprocessing::Preprocessing;

/// Increment this when a change to decoding, preprocessing or a network alters embeddings.
const CACHE_VERSION: u32 = 2;

/// What a model records about the backbone that computed its embeddings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// A Hugging Face model name, or the absolute path of a directory.
    pub source: String,
    /// The commit of a Hugging Face model.
    pub commit: Option<String>,
    /// The SHA-256 of `model.safetensors`, in hexadecimal.
    pub sha256: String,
    /// How images are converted to the backbone's input.
    pub preprocessing: Preprocessing,
}

impl Identity {
    /// Returns the cache of this backbone's embeddings under `root`. `backend` describes the device
    /// and the precision that compute them.
    pub(crate) fn open_cache(&self, root: &Path, backend: &str) -> EmbeddingCache {
        let Self { sha256, preprocessing, .. } = self;
        EmbeddingCache::new(
            root,
            &format!("{CACHE_VERSION} {sha256} {preprocessing:?} on {backend}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_identity(preprocessing: Preprocessing) -> Identity {
        let sha256 = "0123456789abcdef".repeat(4);
        Identity { source: "owner/name".into(), commit: None, sha256, preprocessing }
    }

    #[test]
    fn each_backend_and_preprocessing_has_its_own_cache() {
        let get_path = |keeps_whole_image, backend| {
            let identity =
                create_identity(Preprocessing { keeps_whole_image, ..Preprocessing::DINOV2 });
            identity.open_cache(Path::new("root"), backend).get_entry(b"abc").path().to_owned()
        };
        assert_eq!(get_path(true, "cpu"), get_path(true, "cpu"));
        assert_ne!(get_path(true, "cpu"), get_path(true, "cuda"));
        assert_ne!(get_path(true, "cpu"), get_path(false, "cpu"));
    }

    #[test]
    fn stored_keys_are_stable() {
        let json = r#"{
            "source": "owner/name", "commit": null,
            "sha256": "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
            "preprocessing": {
                "resize": 256, "side": 224, "even_margin": false,
                "mean": [0.485, 0.456, 0.406], "deviation": [0.229, 0.224, 0.225]
            }
        }"#;
        let identity: Identity = serde_json::from_str(json).unwrap();
        let expected = Preprocessing {
            keeps_whole_image: false,
            normalizes_colors: false,
            reduces_jpeg: false,
            ..Preprocessing::DINOV2
        };
        assert_eq!(identity, create_identity(expected));
    }
}
