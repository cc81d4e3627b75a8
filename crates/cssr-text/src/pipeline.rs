//! The steps around the transformer, as the files of sentence-transformers state them.

use std::collections::BTreeMap;

use cssr_pretrained::ModelSource;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::Error;

/// How a text becomes the transformer's input, and its output an embedding.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pipeline {
    /// Prepended to each text.
    pub prompt: String,
    /// Whether the text is converted to lower case before the tokenizer's own normalisation.
    pub converts_to_lowercase: bool,
    /// A longer text is truncated to this many tokens, including the special ones.
    pub max_token_count: usize,
    /// How the tokens are reduced to one vector.
    pub pooling: Pooling,
    /// Whether that reduction includes the tokens of the prompt.
    pub pools_prompt: bool,
    /// Whether the embedding is L2-normalised.
    pub is_normalized: bool,
}

/// A reduction over the tokens of a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    /// The mean.
    #[serde(alias = "mean_tokens")]
    Mean,
    /// The first token.
    #[serde(alias = "cls_token")]
    Cls,
    /// The maximum of each channel.
    #[serde(alias = "max_tokens")]
    Max,
    /// The sum, divided by the root of the token count.
    MeanSqrtLenTokens,
}

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class_path: String,
}

/// `sentence_bert_config.json`.
#[derive(Deserialize, Default)]
#[serde(default)]
struct TransformerConfig {
    max_seq_length: Option<usize>,
    do_lower_case: bool,
}

/// `config_sentence_transformers.json`.
#[derive(Deserialize, Default)]
#[serde(default)]
struct PromptConfig {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
}

/// `tokenizer_config.json`. A float, since a tokenizer without a limit states 10³⁰.
#[derive(Deserialize)]
struct TokenizerConfig {
    model_max_length: Option<f64>,
}

impl Pipeline {
    /// A model without the files of sentence-transformers gets that library's default: mean pooling.
    pub(crate) fn read(source: &mut ModelSource, max_position_count: usize) -> Result<Self, Error> {
        let transformer: TransformerConfig =
            source.read_optional_json("sentence_bert_config.json")?.unwrap_or_default();
        let mut max_token_count = transformer.max_seq_length;
        if max_token_count.is_none() {
            let tokenizer: Option<TokenizerConfig> =
                source.read_optional_json("tokenizer_config.json")?;
            max_token_count = tokenizer.and_then(|config| Some(config.model_max_length? as usize));
        }
        let PromptConfig { mut prompts, default_prompt_name } =
            source.read_optional_json("config_sentence_transformers.json")?.unwrap_or_default();
        let mut pipeline = Self {
            prompt: default_prompt_name.and_then(|name| prompts.remove(&name)?).unwrap_or_default(),
            converts_to_lowercase: transformer.do_lower_case,
            max_token_count: max_token_count.unwrap_or(usize::MAX).min(max_position_count),
            pooling: Pooling::Mean,
            pools_prompt: true,
            is_normalized: false,
        };
        let modules: Vec<Module> = source.read_optional_json("modules.json")?.unwrap_or_default();
        for Module { path, class_path } in modules {
            // The path becomes part of a file name in the cache.
            let is_plain_name =
                !path.is_empty() && path.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            match class_path.rsplit('.').next() {
                Some("Transformer") if path.is_empty() => {}
                Some("Normalize") => pipeline.is_normalized = true,
                Some("Pooling") if is_plain_name => {
                    let config: Map<String, Value> =
                        source.read_json(&format!("{path}/config.json"))?;
                    pipeline.pooling = parse_pooling(&config)?;
                    pipeline.pools_prompt =
                        config.get("include_prompt") != Some(&Value::Bool(false));
                }
                _ => {
                    return Err(Error::unsupported(format!(
                        "it has the module {class_path} in {path:?}"
                    )));
                }
            }
        }
        Ok(pipeline)
    }

    pub(crate) fn format_text(&self, text: &str) -> String {
        let text = format!("{}{text}", self.prompt);
        if self.converts_to_lowercase { text.to_lowercase() } else { text }
    }

    /// Reduces the non-empty rows of `tokens` to `embedding`.
    pub(crate) fn pool_tokens(&self, tokens: &[f32], embedding: &mut [f32]) {
        let (first, rest) = tokens.split_at(embedding.len());
        embedding.copy_from_slice(first);
        for token in rest.chunks(first.len()) {
            let pairs = embedding.iter_mut().zip(token);
            match self.pooling {
                Pooling::Cls => break,
                Pooling::Max => pairs.for_each(|(max, &value)| *max = max.max(value)),
                Pooling::Mean | Pooling::MeanSqrtLenTokens => {
                    pairs.for_each(|(sum, value)| *sum += value)
                }
            }
        }
        let token_count = (tokens.len() / first.len()) as f32;
        let divisor = match self.pooling {
            _ if self.is_normalized => {
                embedding.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12)
            }
            Pooling::Mean => token_count,
            Pooling::MeanSqrtLenTokens => token_count.sqrt(),
            Pooling::Cls | Pooling::Max => 1.0,
        };
        embedding.iter_mut().for_each(|value| *value /= divisor);
    }
}

/// The mode is either the value of `pooling_mode`, or the suffix of a flag that is set.
fn parse_pooling(config: &Map<String, Value>) -> Result<Pooling, Error> {
    let flags = config.iter().filter(|(_, value)| **value == true);
    let flag_modes =
        flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_").map(Value::from));
    let modes = match config.get("pooling_mode") {
        Some(Value::Array(modes)) => modes.clone(),
        Some(mode) => vec![mode.clone()],
        None => flag_modes.collect(),
    };
    let pooling = if let [mode] = &modes[..] { Pooling::deserialize(mode).ok() } else { None };
    pooling
        .ok_or_else(|| Error::unsupported(format!("its pooling modes are {}", Value::from(modes))))
}
