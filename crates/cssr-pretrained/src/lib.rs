//! Building blocks of the pretrained encoders of `cssr`: a [Hugging Face client](Hub),
//! [downloads](download), [weight loading](weights), a [transformer block](transformer) and an
//! [embedding cache](EmbeddingCache).

mod atomic;
mod cache;
pub mod download;
mod error;
mod http;
mod hub;
mod source;
pub mod transformer;
pub mod weights;

pub use atomic::write_atomically;
pub use cache::{CacheEntry, EmbeddingCache, get_cache_directory};
pub use error::Error;
pub use hub::{Hub, Token};
pub use source::ModelSource;
