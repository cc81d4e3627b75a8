//! A recognizer in JavaScript. `scripts/check_wasm.sh` builds it, and runs it under Node.js.

use burn::tensor::Device;
use cssr::{Prediction, Recognizer};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

/// A model of embeddings.
#[wasm_bindgen]
pub struct Model(Recognizer);

#[wasm_bindgen]
impl Model {
    /// Loads the content of a `.cssr` file.
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &[u8]) -> Result<Self, JsError> {
        Ok(Self(Recognizer::from_bytes(bytes, &Device::flex())?))
    }

    /// Returns a JSON array with one prediction for each of the row-major `embeddings`.
    pub fn predict(&self, embeddings: &[f32]) -> Result<String, JsError> {
        let describe_prediction = |prediction: &Prediction| {
            let class = prediction.class.map(|class| &self.0.class_names()[class]);
            json!({"class": class, "score": prediction.score, "p_value": prediction.p_value})
        };
        let predictions = self.0.predict_slice(embeddings)?;
        Ok(predictions.iter().map(describe_prediction).collect::<Value>().to_string())
    }
}
