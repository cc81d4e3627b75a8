//! The transformer of BERT, DistilBERT, RoBERTa and MPNet, for inference.

use burn::tensor::{Device, Tensor};
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use cssr_pretrained::transformer::{
    Block, BlockWeights, LayerNorm, NormPosition, RelativeBias, Sequences, run_blocks,
};
use cssr_pretrained::weights::Weights;
use serde::Deserialize;

use crate::error::Error;

/// MPNet's relative positions: half of the buckets are for each direction, and half of those exact.
const BUCKET_COUNT: usize = 32;
const MAX_BUCKET_DISTANCE: f32 = 128.0;

/// `config.json`. The aliases are DistilBERT's names, and the narrow integer types keep products
/// from overflowing.
#[derive(Debug, Clone, Deserialize)]
pub struct BertConfig {
    model_type: Family,
    #[serde(alias = "dim")]
    hidden_size: u16,
    #[serde(alias = "hidden_dim")]
    intermediate_size: u16,
    #[serde(alias = "n_layers")]
    num_hidden_layers: u8,
    #[serde(alias = "n_heads")]
    num_attention_heads: u8,
    #[serde(alias = "activation")]
    hidden_act: String,
    vocab_size: u32,
    max_position_embeddings: u16,
    type_vocab_size: Option<u8>,
    layer_norm_eps: Option<f64>,
    position_embedding_type: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Bert,
    Distilbert,
    #[serde(alias = "xlm-roberta", alias = "camembert")]
    Roberta,
    Mpnet,
}

impl Family {
    /// The prefix of the tensors in a checkpoint that also has a task's head.
    fn get_prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert.",
            Self::Distilbert => "distilbert.",
            Self::Roberta => "roberta.",
            Self::Mpnet => "mpnet.",
        }
    }

    /// The names of the query, key, value, output projection and norm, then of the MLP and its norm.
    fn list_layer_names(self) -> [&'static str; 8] {
        match self {
            Self::Bert | Self::Roberta => [
                "attention.self.query",
                "attention.self.key",
                "attention.self.value",
                "attention.output.dense",
                "attention.output.LayerNorm",
                "intermediate.dense",
                "output.dense",
                "output.LayerNorm",
            ],
            Self::Distilbert => [
                "attention.q_lin",
                "attention.k_lin",
                "attention.v_lin",
                "attention.out_lin",
                "sa_layer_norm",
                "ffn.lin1",
                "ffn.lin2",
                "output_layer_norm",
            ],
            Self::Mpnet => [
                "attention.attn.q",
                "attention.attn.k",
                "attention.attn.v",
                "attention.attn.o",
                "attention.LayerNorm",
                "intermediate.dense",
                "output.dense",
                "output.LayerNorm",
            ],
        }
    }
}

impl BertConfig {
    pub fn validate(&self) -> Result<(), Error> {
        if self.hidden_act != "gelu" {
            return Err(Error::unsupported(format!("its activation is {}", self.hidden_act)));
        }
        if let Some(kind) = self.position_embedding_type.as_ref().filter(|kind| *kind != "absolute")
        {
            return Err(Error::unsupported(format!("its position embeddings are {kind}")));
        }
        let sizes = [self.hidden_size, self.intermediate_size, self.num_hidden_layers.into()];
        let is_valid = !sizes.contains(&0)
            && self.type_vocab_size != Some(0)
            && self.hidden_size.is_multiple_of(self.num_attention_heads.into())
            && self.count_positions() > 2;
        is_valid
            .then_some(())
            .ok_or_else(|| Error::unsupported(format!("its sizes are inconsistent in {self:?}")))
    }

    /// RoBERTa and MPNet count positions from after the index of their padding token.
    fn get_first_position(&self) -> usize {
        if matches!(self.model_type, Family::Roberta | Family::Mpnet) { 2 } else { 0 }
    }

    /// The maximum token count of a text.
    pub fn count_positions(&self) -> usize {
        usize::from(self.max_position_embeddings).saturating_sub(self.get_first_position())
    }
}

pub struct Bert {
    pub hidden_size: usize,
    /// `[vocabulary][hidden_size]`. Only a few rows are used at a time, so they stay on the host.
    word_embeddings: Vec<f32>,
    /// `[position][hidden_size]`, including the embedding of the first token type.
    position_embeddings: Vec<f32>,
    embedding_norm: LayerNorm,
    blocks: Vec<Block>,
    relative_bias: Option<RelativeBias>,
    device: Device,
}

impl Bert {
    pub fn load(config: &BertConfig, weights: &Weights, device: &Device) -> Result<Self, Error> {
        let family = config.model_type;
        let prefix = if weights.contains("embeddings.word_embeddings.weight") {
            ""
        } else {
            family.get_prefix()
        };
        let hidden_size = usize::from(config.hidden_size);
        let head_count = usize::from(config.num_attention_heads);
        let read_table = |name: &str, shape: [usize; 2]| {
            weights.read_tensor(&format!("{prefix}{name}.weight"), shape)
        };
        let copy_to_host = |tensor: Tensor<2>| read_to_host(tensor).map_err(cssr::Error::from);
        let load_norm = |name: &str| {
            LayerNorm::load(
                weights,
                &format!("{prefix}{name}"),
                hidden_size,
                config.layer_norm_eps.unwrap_or(1e-12),
                device,
            )
        };

        let mut positions = read_table(
            "embeddings.position_embeddings",
            [config.max_position_embeddings.into(), hidden_size],
        )?
        .narrow(0, config.get_first_position(), config.count_positions());
        if matches!(family, Family::Bert | Family::Roberta) {
            let shape = [config.type_vocab_size.unwrap_or(2).into(), hidden_size];
            positions =
                positions + read_table("embeddings.token_type_embeddings", shape)?.narrow(0, 0, 1);
        }
        let mut relative_bias = None;
        if family == Family::Mpnet {
            let table = copy_to_host(read_table(
                "encoder.relative_attention_bias",
                [BUCKET_COUNT, head_count],
            )?)?;
            let get_bias =
                |head: usize, offset: isize| table[find_bucket(offset) * head_count + head];
            relative_bias = Some(RelativeBias::new(head_count, config.count_positions(), get_bias));
        }

        let load_block = |index: u8| -> Result<Block, Error> {
            let stack = if family == Family::Distilbert { "transformer" } else { "encoder" };
            let [query, key, value, proj, norm1, fc1, fc2, norm2] =
                family.list_layer_names().map(|name| format!("{stack}.layer.{index}.{name}"));
            let read_linear =
                |name: String, shape| weights.read_linear(&format!("{prefix}{name}"), shape);
            let mlp_size = usize::from(config.intermediate_size);
            let block_weights = BlockWeights {
                query: read_linear(query, [hidden_size; 2])?,
                key: read_linear(key, [hidden_size; 2])?,
                value: read_linear(value, [hidden_size; 2])?,
                proj: read_linear(proj, [hidden_size; 2])?,
                norm1: load_norm(&norm1)?,
                fc1: read_linear(fc1, [mlp_size, hidden_size])?,
                fc2: read_linear(fc2, [hidden_size, mlp_size])?,
                norm2: load_norm(&norm2)?,
            };
            Ok(Block::new(block_weights, head_count, NormPosition::After, device))
        };
        Ok(Self {
            hidden_size,
            word_embeddings: copy_to_host(read_table(
                "embeddings.word_embeddings",
                [config.vocab_size as usize, hidden_size],
            )?)?,
            position_embeddings: copy_to_host(positions)?,
            embedding_norm: load_norm("embeddings.LayerNorm")?,
            blocks: (0..config.num_hidden_layers).map(load_block).collect::<Result<_, _>>()?,
            relative_bias,
            device: device.clone(),
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn count_words(&self) -> usize {
        self.word_embeddings.len() / self.hidden_size
    }

    /// The output `[token_count, hidden_size]` for the concatenated `sequences` of token ids, or
    /// with `has_single_query` for the first token of each.
    pub fn forward(&self, sequences: &[&[u32]], has_single_query: bool) -> Tensor<2> {
        let hidden_size = self.hidden_size;
        let lengths: Vec<_> = sequences.iter().map(|ids| ids.len()).collect();
        let shape = [lengths.iter().sum(), hidden_size];
        let mut values = Vec::with_capacity(shape[0] * hidden_size);
        for ids in sequences {
            for (&id, position) in ids.iter().zip(self.position_embeddings.chunks(hidden_size)) {
                let word = &self.word_embeddings[id as usize * hidden_size..];
                values.extend(word.iter().zip(position).map(|(word, position)| word + position));
            }
        }
        let tokens = self.embedding_norm.forward(create_f32_tensor(values, shape, &self.device));
        run_blocks(
            &self.blocks,
            tokens,
            Sequences { lengths: &lengths, has_single_query, bias: self.relative_bias.as_ref() },
        )
    }
}

/// T5's bucket of `offset`, the query's index minus the key's: exact nearby, and then logarithmic.
fn find_bucket(offset: isize) -> usize {
    let exact_count = BUCKET_COUNT / 4;
    let distance = offset.unsigned_abs();
    let log_fraction = (distance as f32 / exact_count as f32).ln()
        / (MAX_BUCKET_DISTANCE / exact_count as f32).ln();
    let far_bucket =
        (exact_count + (log_fraction * exact_count as f32) as usize).min(BUCKET_COUNT / 2 - 1);
    usize::from(offset < 0) * BUCKET_COUNT / 2
        + if distance < exact_count { distance } else { far_bucket }
}
