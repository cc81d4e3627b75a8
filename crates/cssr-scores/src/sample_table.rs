//! What a frozen model records of its training samples, besides their embeddings.

use serde::{Deserialize, Serialize};

/// Where the groups of a fit came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Stated,
    Inferred,
    /// Each sample was held out alone.
    SameSubjects,
}

/// Each list has one entry per sample.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SampleTable {
    pub ids: Vec<String>,
    pub classes: Vec<usize>,
    pub groups: Vec<usize>,
    /// The stated id of each sample's group. It is empty, or the list is, where none was stated.
    #[serde(default)]
    pub group_ids: Vec<String>,
    pub grouping: Grouping,
    /// The mean number of nearest groups that were held out with each group.
    pub buffer_size: f64,
}
