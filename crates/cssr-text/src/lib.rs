//! Text for `cssr`: [sentence encoders](SentenceEncoder) of the BERT family, and a
//! [classifier](TextClassifier) that can answer "unknown".
//!
//! # Example: route a query, or reject it as out of scope
//!
//! ```no_run
//! use cssr_text::TextClassifier;
//!
//! # let (texts, labels): (Vec<String>, Vec<String>) = Default::default();
//! let classifier = TextClassifier::fit(&texts, &labels)?;
//! for prediction in classifier.predict(&["my card has not arrived", "what is a quasar"])? {
//!     let names = classifier.recognizer().class_names();
//!     println!("{}", prediction.class.map_or("unknown", |class| &names[class]));
//! }
//! classifier.save("bot.cssr")?;
//! # Ok::<(), cssr_text::Error>(())
//! ```

mod bert;
mod classifier;
mod encoder;
mod error;
mod pipeline;

pub use classifier::{ENCODER_KEY, TextClassifier};
pub use encoder::{Identity, SentenceEncoder};
pub use error::Error;
pub use pipeline::{Pipeline, Pooling};
