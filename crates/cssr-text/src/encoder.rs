//! Loading and running a sentence encoder.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use cssr_kernels::parallel;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use cssr_pretrained::ModelSource;
use cssr_pretrained::weights::Weights;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokenizers::{EncodeOptions, Tokenizer, TruncationParams};

use crate::bert::{Bert, BertConfig};
use crate::error::Error;
use crate::pipeline::{Pipeline, Pooling};

const SHORT_NAMES: [(&str, &str); 3] = [
    ("all-MiniLM-L6-v2", SentenceEncoder::DEFAULT),
    ("all-mpnet-base-v2", "sentence-transformers/all-mpnet-base-v2"),
    (
        "paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
];
/// Texts without content. English vocabularies have one unknown token for most emoji and scripts.
const BLANK_TEXTS: [&str; 8] =
    ["", ".", "?", "...", "🙂", "🙂 🙂", "🙂 🙂 🙂", "🙂 🙂 🙂 🙂 🙂 🙂"];
/// The tokens per batch. On the CPU each thread runs its own, whose activations fit its cache.
const CPU_TOKEN_COUNT: usize = 288;
const GPU_TOKEN_COUNT: usize = 4096;
const TOKENIZER_BATCH_SIZE: usize = 64;

/// What a model records about the encoder that computed its embeddings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// A Hugging Face model name, or the absolute path of a directory.
    pub source: String,
    /// The commit of a Hugging Face model.
    pub commit: Option<String>,
    /// The SHA-256 of `model.safetensors` followed by `tokenizer.json`, in hexadecimal.
    pub sha256: String,
    /// The steps around the transformer.
    pub pipeline: Pipeline,
}

/// A frozen sentence encoder of the BERT family. Clones share its weights.
#[derive(Clone)]
pub struct SentenceEncoder {
    network: Arc<Bert>,
    tokenizer: Tokenizer,
    identity: Identity,
}

impl SentenceEncoder {
    /// An English encoder of 384 dimensions, and 91 MB.
    pub const DEFAULT: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// Loads a directory, or else the Hugging Face model named `source`. It needs `config.json`,
    /// `tokenizer.json` and `model.safetensors`, and uses the pooling, the default prompt and the
    /// length limit that the files of sentence-transformers state.
    ///
    /// # Errors
    ///
    /// If a file cannot be downloaded or read, or [`Error::UnsupportedModel`].
    pub fn load(source: impl AsRef<Path>, device: &Device) -> Result<Self, Error> {
        Self::load_revision(source.as_ref(), None, None, device)
    }

    /// Loads the encoder that a model recorded, from `source_override` or else from its recorded
    /// source, with its recorded pipeline.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load), or [`Error::EncoderMismatch`].
    pub fn load_recorded(
        recorded: &Identity,
        source_override: Option<&Path>,
        device: &Device,
    ) -> Result<Self, Error> {
        let source = source_override.unwrap_or(recorded.source.as_ref());
        let commit = recorded.commit.as_deref().filter(|_| source_override.is_none());
        let encoder = Self::load_revision(source, commit, Some(recorded.pipeline.clone()), device)?;
        if encoder.identity.sha256 != recorded.sha256 {
            let [expected, actual] = [recorded, &encoder.identity]
                .map(|identity| format!("{} (SHA-256 {:.12})", identity.source, identity.sha256));
            return Err(Error::EncoderMismatch { expected, actual });
        }
        Ok(encoder)
    }

    fn load_revision(
        source: &Path,
        commit: Option<&str>,
        pipeline: Option<Pipeline>,
        device: &Device,
    ) -> Result<Self, Error> {
        let mut source = ModelSource::resolve(source, commit, &SHORT_NAMES)
            .ok_or_else(|| Error::InvalidSource { name: source.display().to_string() })?;
        let config: BertConfig = serde_json::from_slice(&source.read_file("config.json")?.0)
            .map_err(|cause| Error::unsupported(format!("{cause} of config.json")))?;
        config.validate()?;
        let pipeline =
            pipeline.map_or_else(|| Pipeline::read(&mut source, config.count_positions()), Ok)?;
        if !(3..=config.count_positions()).contains(&pipeline.max_token_count) {
            return Err(Error::unsupported(format!(
                "its length limit is {}",
                pipeline.max_token_count
            )));
        }
        let (tokenizer_bytes, _) = source.read_file("tokenizer.json")?;
        let (weights_bytes, weights_path) = source.read_file("model.safetensors")?;
        let weights = Weights::new(&weights_bytes, &weights_path)?;
        let compute_hash =
            || Sha256::new().chain_update(&weights_bytes).chain_update(&tokenizer_bytes).finalize();
        let load_network = || Bert::load(&config, &weights, &device.clone().without_autodiff());
        let load_tokenizer = || tokenizers::from_bytes(&tokenizer_bytes);
        let ((network, tokenizer), hash) =
            rayon::join(|| rayon::join(load_network, load_tokenizer), compute_hash);

        let (source, commit) = source.into_parts();
        Ok(Self {
            network: Arc::new(network?),
            tokenizer: tokenizer
                .map_err(|cause| Error::unsupported(format!("{cause} in tokenizer.json")))?,
            identity: Identity { source, commit, sha256: hex::encode(hash), pipeline },
        })
    }

    /// Its source, the hash of its files and its pipeline.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The dimension of an embedding.
    pub fn channels(&self) -> usize {
        self.network.hidden_size
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.network.device()
    }

    /// Computes the embeddings `[texts, channels]`, on the CPU device. A text past the
    /// [length limit](Pipeline::max_token_count) is truncated.
    ///
    /// # Errors
    ///
    /// If the device fails, [`Error::Tokenization`] or [`Error::NonFiniteEmbedding`].
    pub fn embed(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Tensor<2>, Error> {
        let chunks = parallel::map(
            texts.chunks(TOKENIZER_BATCH_SIZE).enumerate(),
            |(chunk_index, chunk)| {
                let indices = chunk_index * TOKENIZER_BATCH_SIZE..;
                indices
                    .zip(chunk)
                    .map(|(index, text)| self.tokenize(text.as_ref(), index))
                    .collect::<Vec<_>>()
            },
        );
        let sequences: Vec<Vec<u32>> = chunks.into_iter().flatten().collect::<Result<_, _>>()?;

        let channels = self.channels();
        let mut values = vec![0.0; texts.len() * channels];
        let mut rows: Vec<_> =
            sequences.iter().map(Vec::as_slice).zip(values.chunks_mut(channels)).collect();
        // A GPU attends to all sequences of one length at once.
        rows.sort_by_key(|(ids, _)| std::cmp::Reverse(ids.len()));
        let is_on_cpu = *self.device() == Device::flex();
        let max_token_count = if is_on_cpu { CPU_TOKEN_COUNT } else { GPU_TOKEN_COUNT };
        let mut remaining = &mut rows[..];
        let mut batches = Vec::new();
        while let Some((longest, _)) = remaining.first() {
            let batch_size = (max_token_count / longest.len()).clamp(1, remaining.len());
            batches.extend(remaining.split_off_mut(..batch_size));
        }
        if is_on_cpu {
            parallel::map(batches.into_iter(), |batch| self.embed_batch(batch))
                .into_iter()
                .collect::<Result<(), _>>()?;
        } else {
            batches.into_iter().try_for_each(|batch| self.embed_batch(batch))?;
        }
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Err(Error::NonFiniteEmbedding { index: index / channels });
        }
        Ok(create_f32_tensor(values, [texts.len(), channels], &Device::flex()))
    }

    /// The embeddings of texts without content, such as the empty one and unknown tokens. A
    /// recognizer that has them as negatives rejects such input.
    ///
    /// # Errors
    ///
    /// As [`embed`](Self::embed).
    pub fn embed_blank_texts(&self) -> Result<Tensor<2>, Error> {
        self.embed(&BLANK_TEXTS)
    }

    fn tokenize(&self, text: &str, index: usize) -> Result<Vec<u32>, Error> {
        let pipeline = &self.identity.pipeline;
        let options = EncodeOptions::default()
            .without_padding()
            .with_truncation(TruncationParams::new(pipeline.max_token_count));
        let mut tokens = Vec::new();
        let wrap_error = |cause: String| Error::Tokenization { index, cause };
        self.tokenizer
            .encode_into(&pipeline.format_text(text), &options, &mut tokens)
            .map_err(|cause| wrap_error(cause.to_string()))?;
        let ids: Vec<u32> = tokens.into_iter().map(u32::from).collect();
        match ids.iter().max() {
            None => Err(wrap_error("it has no tokens".into())),
            Some(&id) if id as usize >= self.network.count_words() => {
                Err(wrap_error(format!("the token id {id} has no embedding")))
            }
            Some(_) => Ok(ids),
        }
    }

    fn embed_batch(&self, rows: &mut [(&[u32], &mut [f32])]) -> Result<(), Error> {
        let pipeline = &self.identity.pipeline;
        let channels = self.channels();
        // The prompt alone ends with a separator, which is not a token of it.
        let has_unpooled_prompt = !pipeline.pools_prompt && !pipeline.prompt.is_empty();
        let skipped_count = if has_unpooled_prompt { self.tokenize("", 0)?.len() - 1 } else { 0 };
        let has_single_query = pipeline.pooling == Pooling::Cls && skipped_count == 0;
        let sequences: Vec<_> = rows.iter().map(|(ids, _)| *ids).collect();
        let output = read_to_host(self.network.forward(&sequences, has_single_query))
            .map_err(cssr::Error::from)?;
        let mut remaining = &output[..];
        for (ids, embedding) in rows {
            let token_count = if has_single_query { 1 } else { ids.len() };
            let tokens;
            (tokens, remaining) = remaining.split_at(token_count * channels);
            pipeline
                .pool_tokens(&tokens[skipped_count.min(token_count - 1) * channels..], embedding);
        }
        Ok(())
    }
}

impl fmt::Debug for SentenceEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("SentenceEncoder").field(&self.identity).finish()
    }
}
