//! Where a sample is unlike the known classes, and which training samples it resembles.

use cssr_core::{Error, Features};
use cssr_scores::Neighbor;

use crate::recognizer::Recognizer;

/// How far each pixel or token of one sample fails to reconstruct.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ErrorMap {
    /// One value per pixel in row-major order, or per token: higher where no class reconstructs it
    /// better than the others do. Padding has NaN.
    pub values: Vec<f32>,
    /// The height and width of a feature map; `None` for tokens.
    pub size: Option<[usize; 2]>,
}

impl Recognizer {
    /// For a trained head: the map of each sample. `cssr_report::draw_overlay` draws it on an image.
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), or [`Error::NoPixelScores`] for a frozen model or a linear head.
    pub fn explain(&self, features: impl Into<Features>) -> Result<Vec<ErrorMap>, Error> {
        let features: Features = features.into();
        let size = features.map_size();
        let [.., pixel_count] = features.dims();
        let values = self.scorer().explain_pixels(features)?;
        Ok(values
            .chunks(pixel_count)
            .map(|values| ErrorMap { values: values.into(), size })
            .collect())
    }

    /// For a frozen model: the `count` nearest training samples to each sample, nearest first.
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), or [`Error::NoStoredSamples`].
    pub fn find_neighbors(
        &self,
        features: impl Into<Features>,
        count: usize,
    ) -> Result<Vec<Vec<Neighbor>>, Error> {
        self.scorer().find_neighbors(features, count)
    }
}
