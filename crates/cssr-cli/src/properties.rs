//! The properties of a model that `inspect` and the HTML report show.

use cssr::{Head, HeadConfig, ScoringConfig};
use cssr_text::Pipeline;

use crate::display::{format_names, format_percent};
use crate::encoder::EncoderIdentity;
use crate::model::Model;

/// Returns the names and values of all properties except the classes.
pub fn list_properties(model: &Model) -> Vec<(&'static str, String)> {
    let recognizer = &model.recognizer;
    let mut properties = describe_input(model);
    let schema = &model.schema;
    if let Some(column_names) = &schema.columns {
        properties.push(("columns", format_names(column_names)));
    }
    for (name, column) in
        [("text column", &schema.text_column), ("group column", &schema.group_column)]
    {
        properties.extend(column.clone().map(|column| (name, column)));
    }
    if let Some(head) = recognizer.scorer().head() {
        properties.push(("head", describe_head(head)));
    }
    let threshold = recognizer.threshold();
    let calibration = format!(
        "{:.4}, calibrated to accept {}% of known samples",
        threshold.value(),
        format_percent(threshold.accept_rate()),
    );
    properties.extend([
        ("scores", format_scores(recognizer.scorer().config())),
        ("threshold", calibration),
    ]);
    if let Some(baselines) = recognizer.baselines() {
        properties.push(("baselines", format_scores(baselines.config())));
    }
    if let count @ 1.. = recognizer.scorer().count_stored_samples() {
        properties.push(("stored samples", count.to_string()));
    }
    properties
}

fn describe_input(model: &Model) -> Vec<(&'static str, String)> {
    let channels = model.schema.channels;
    let Some(identity) = &model.identity else {
        return vec![("input", format!("embeddings of dimension {channels}"))];
    };
    let (sha256, preprocessing) = match identity {
        EncoderIdentity::Images(backbone) => {
            let config = &backbone.preprocessing;
            let framing = if config.keeps_whole_image {
                format!("resize of the whole image to {0} × {0}", config.crop_size)
            } else {
                format!(
                    "resize of the shorter side to {}, centre crop of {}",
                    config.resize_size, config.crop_size
                )
            };
            (&backbone.sha256, format!("{framing}, mean {:?}, std {:?}", config.mean, config.std))
        }
        EncoderIdentity::Text(encoder) => {
            let Pipeline { prompt, max_token_count, pooling, .. } = &encoder.pipeline;
            (
                &encoder.sha256,
                format!("prompt {prompt:?}, up to {max_token_count} tokens, {pooling:?} pooling"),
            )
        }
    };
    vec![
        ("input", format!("{}, with embeddings of dimension {channels}", model.kind().name())),
        ("backbone", identity.source().into()),
        ("weights", format!("SHA-256 {sha256}")),
        ("preprocessing", preprocessing),
    ]
}

fn describe_head(head: &Head) -> String {
    match head.config() {
        HeadConfig::Cssr(head) => format!("an autoencoder of {} units for each class", head.latent),
        HeadConfig::Points(_) => "a point for each class".into(),
        HeadConfig::Linear(_) => "linear".into(),
    }
}

fn format_scores(config: &ScoringConfig) -> String {
    config.scores().iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
