//! The pretrained network that turns images or texts into embeddings.

use std::path::Path;

use burn::tensor::Device;
use cssr_pretrained::get_cache_directory;
use cssr_text::SentenceEncoder;
use cssr_vision::pretrained::{Embedder, Pretrained};

use crate::arguments::CacheArgs;
use crate::error::Error;

/// What the samples of an input are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputKind {
    Images,
    Text,
    Embeddings,
}

impl InputKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Text => "text",
            Self::Embeddings => "embeddings",
        }
    }
}

/// What a model records about its encoder.
#[derive(Clone)]
pub enum EncoderIdentity {
    Images(cssr_vision::pretrained::Identity),
    Text(cssr_text::Identity),
}

impl EncoderIdentity {
    pub fn kind(&self) -> InputKind {
        match self {
            Self::Images(_) => InputKind::Images,
            Self::Text(_) => InputKind::Text,
        }
    }

    pub fn source(&self) -> &str {
        match self {
            Self::Images(identity) => &identity.source,
            Self::Text(identity) => &identity.source,
        }
    }
}

#[allow(clippy::large_enum_variant, reason = "a command has one")]
pub enum Encoder {
    Images(Embedder),
    Text(SentenceEncoder),
}

impl Encoder {
    /// Loads `source`, or else the default for `kind`. Embeddings need no encoder.
    pub fn load(
        kind: InputKind,
        source: Option<&Path>,
        cache: CacheArgs,
        device: &Device,
    ) -> Result<Option<Self>, Error> {
        Ok(match kind {
            InputKind::Images => Some(Self::from_backbone(
                Pretrained::load(source.unwrap_or(Pretrained::DEFAULT.as_ref()), device)?,
                cache,
            )),
            InputKind::Text => Some(Self::Text(SentenceEncoder::load(
                source.unwrap_or(SentenceEncoder::DEFAULT.as_ref()),
                device,
            )?)),
            InputKind::Embeddings => None,
        })
    }

    pub fn load_recorded(
        recorded: &EncoderIdentity,
        source_override: Option<&Path>,
        cache: CacheArgs,
        device: &Device,
    ) -> Result<Self, Error> {
        let source = Path::new(recorded.source());
        if source_override.is_none() && source.is_absolute() && !source.exists() {
            return Err(Error::BackboneNotFound { directory: source.into() });
        }
        Ok(match recorded {
            EncoderIdentity::Images(identity) => Self::from_backbone(
                Pretrained::load_recorded(identity, source_override, device)?,
                cache,
            ),
            EncoderIdentity::Text(identity) => {
                Self::Text(SentenceEncoder::load_recorded(identity, source_override, device)?)
            }
        })
    }

    /// It has no cache if `--no-cache` is set or there is no cache directory.
    fn from_backbone(backbone: Pretrained, cache: CacheArgs) -> Self {
        let embedder = Embedder::new(backbone);
        Self::Images(match get_cache_directory() {
            Ok(directory) if !cache.no_cache => embedder.with_cache(&directory.join("embeddings")),
            _ => embedder,
        })
    }

    pub fn identity(&self) -> EncoderIdentity {
        match self {
            Self::Images(embedder) => {
                EncoderIdentity::Images(embedder.backbone().identity().clone())
            }
            Self::Text(encoder) => EncoderIdentity::Text(encoder.identity().clone()),
        }
    }

    pub fn channels(&self) -> usize {
        match self {
            Self::Images(embedder) => embedder.backbone().channels(),
            Self::Text(encoder) => encoder.channels(),
        }
    }

    /// The row-major embeddings of input without content.
    pub fn embed_negatives(&self) -> Result<Vec<f32>, Error> {
        match self {
            Self::Images(embedder) => Ok(embedder.embed_blank_images()?.concat()),
            Self::Text(encoder) => Ok(encoder.embed_blank_texts()?.into_data().iter().collect()),
        }
    }
}
