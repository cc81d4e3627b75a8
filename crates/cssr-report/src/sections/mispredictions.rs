//! The gallery of the most confident mispredictions.

use cssr_metrics::Sample;

use crate::context::Context;
use crate::error::Error;
use crate::format::{format_count, format_score};
use crate::html::render_section;
use crate::thumbnail::{ThumbnailLoader, render_thumbnail};

const MAX_SAMPLES_PER_KIND: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum MispredictionKind {
    UnknownAccepted,
    KnownRejected,
    Misclassified,
}

impl MispredictionKind {
    const ALL: [Self; 3] = [Self::UnknownAccepted, Self::KnownRejected, Self::Misclassified];

    /// Returns `None` if `sample` is predicted correctly at `threshold`.
    fn from_sample(sample: &Sample, threshold: f64) -> Option<Self> {
        match (sample.label, sample.class_at(threshold)) {
            (label, prediction) if label == prediction => None,
            (None, _) => Some(Self::UnknownAccepted),
            (_, None) => Some(Self::KnownRejected),
            _ => Some(Self::Misclassified),
        }
    }

    fn heading(self) -> &'static str {
        match self {
            Self::UnknownAccepted => "Unknowns accepted, highest scores first",
            Self::KnownRejected => "Knowns rejected, lowest scores first",
            Self::Misclassified => "Knowns accepted and misclassified, highest scores first",
        }
    }
}

pub(crate) fn render_mispredictions(
    context: &Context<'_>,
    load_thumbnail: &mut ThumbnailLoader<'_>,
) -> Result<String, Error> {
    let mut body = String::new();
    for kind in MispredictionKind::ALL {
        let (samples, total_count) = select_most_confident(context, kind);
        let mut cards = String::new();
        for (index, sample) in &samples {
            cards += &render_sample_card(context, *index, sample, load_thumbnail)?;
        }
        let summary = if total_count == 0 {
            "None.".to_owned()
        } else {
            format!("Showing {} of {}.", samples.len(), format_count(total_count))
        };
        let heading = kind.heading();
        body += &format!(
            "<h3>{heading}</h3>\n<p>{summary}</p>\n<div class=\"gallery\">\n{cards}</div>\n"
        );
    }
    let description = "Each caption is true class → prediction. Sample indices start at 0.";
    Ok(render_section("mispredictions", "Most confident mispredictions", description, &body))
}

/// Returns the most confident mispredictions of `kind` with their indices, and the total count of
/// that kind.
fn select_most_confident(
    context: &Context<'_>,
    kind: MispredictionKind,
) -> (Vec<(usize, Sample)>, usize) {
    let sign = if kind == MispredictionKind::KnownRejected { -1.0 } else { 1.0 };
    let mut selected: Vec<(usize, Sample)> = Vec::new();
    let mut total_count = 0;
    for (index, sample) in context.evaluation.samples().enumerate() {
        if MispredictionKind::from_sample(&sample, context.threshold) == Some(kind) {
            total_count += 1;
            let rank =
                selected.partition_point(|(_, other)| sign * other.score >= sign * sample.score);
            selected.insert(rank, (index, sample));
            selected.truncate(MAX_SAMPLES_PER_KIND);
        }
    }
    (selected, total_count)
}

fn render_sample_card(
    context: &Context<'_>,
    index: usize,
    sample: &Sample,
    load_thumbnail: &mut ThumbnailLoader<'_>,
) -> Result<String, Error> {
    let name = format!("Sample {index}");
    let (image, caption) = match load_thumbnail(index) {
        Some(thumbnail) => (render_thumbnail(&thumbnail.image, &name)?, thumbnail.render_caption()),
        None => (String::new(), String::new()),
    };
    let label = context.render_class_name(sample.label);
    let prediction = context.render_class_name(sample.class_at(context.threshold));
    let score = format_score(sample.score);

    Ok(format!(
        "<figure>{image}<figcaption><b>{label} → {prediction}</b><span>{name}</span>\
         <span>Score {score}</span><span>{caption}</span></figcaption></figure>\n"
    ))
}
