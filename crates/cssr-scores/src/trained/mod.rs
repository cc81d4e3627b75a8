//! The scores of a head that was trained together with its backbone.

mod accuracy;
mod guard;
mod layout;
mod limit;
mod model;
mod neighbors;
mod new_class;
mod pooled;
mod reservoir;
mod statistics;
mod templates;
mod whitening;

pub(crate) use accuracy::AccuracyCounts;
pub(crate) use layout::{FeatureLayout, check_inference_mode};
pub(crate) use limit::Limit;
pub(crate) use model::TrainedModel;
pub use new_class::learn_new_class;
pub(crate) use pooled::{PooledFitter, PooledModels};
pub use statistics::{ClassStatistics, StatisticsFitter};
pub use templates::GramTemplates;
pub(crate) use templates::prepare_batch;
