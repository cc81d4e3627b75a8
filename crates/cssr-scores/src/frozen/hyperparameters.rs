//! The hyperparameters of the fit for frozen embeddings. `docs/method.md` gives their formulas.

// The scores.

/// δ is a squared distance divided by its mean in the bank, and the kernel is `exp(−RBF_GAMMA · δ)`.
pub const RBF_GAMMA: f32 = 1.5;
/// The L2 penalty of the kernel ridge regression.
pub const RIDGE: f64 = 0.1;
/// The maximum number of stored samples. Each class needs one, so it also bounds the class count.
pub const MAX_BANK_SIZE: usize = 4096;
/// Nyström centres per class, once there are more samples than the bank holds.
pub const CENTERS_PER_CLASS: usize = 64;
/// A stored sample's radius is its mean δ to this many other groups.
pub const RADIUS_NEIGHBOR_COUNT: usize = 3;
/// The lower bound of a radius.
pub const MIN_RADIUS: f32 = 1e-3;
/// The local distance is a soft minimum over this many neighbours.
pub const LOCAL_NEIGHBOR_COUNT: usize = 10;
/// The temperature of that soft minimum.
pub const LOCAL_TEMPERATURE: f32 = 0.1;
/// The weight of the local distance in the fused score; the other scores have weight 1.
pub const LOCAL_DISTANCE_WEIGHT: f64 = 1.5;
/// The same with the maximum output, as for text.
pub const TEXT_LOCAL_DISTANCE_WEIGHT: f64 = 0.5;
/// The maximum fraction of the bank that one negative may reject.
pub const MAX_NEGATIVE_REJECTION: f64 = 0.01;

// The size of the training set.

/// Samples past both this and the next limit cost time and change little.
pub const MAX_TRAINING_COUNT: usize = 1 << 16;
/// The limit on training samples, as a mean per class.
pub const MAX_TRAINING_COUNT_PER_CLASS: usize = 128;
/// The number of samples that a model keeps for updates.
pub const MAX_STORED_COUNT: usize = 10_000;
/// Bounds the distance matrix from which the groups of a class are inferred.
pub const MAX_CLASS_SIZE: usize = 4096;
/// Bounds the linear system that holds a group out.
pub const MAX_GROUP_SIZE: usize = 1024;

// The inference of groups. A ramp rises linearly from 0 at its first bound to 1 at its second.

/// A large cluster is a group if its distance to the rest is this many times its inner distance.
pub const MIN_GAP_RATIO: f32 = 1.2;
/// On a sphere of a lower dimension than this, a group requires a larger gap.
pub const LOW_DIMENSION: f32 = 8.0;
/// A δ below this is rounding error.
pub const MIN_DISTANCE: f32 = 1e-5;
/// From the fraction of all samples that repeat a group to the probability that groups are kept.
pub const REDUNDANCY_RAMP: [f64; 2] = [0.15, 0.3];
/// The same, from that fraction within one class.
pub const CLASS_REDUNDANCY_RAMP: [f64; 2] = [0.5, 0.7];
/// Groups are ambiguous if the nearest group of the same class is, in the median, farther than
/// these fractions of both the mean and the minimum distance to other classes.
pub const AMBIGUOUS_DISTANCE_RATIOS: [f32; 2] = [0.68, 0.85];
/// From the clustering of nearest neighbours to the fraction of the next value that is used.
pub const CLUSTERING_RAMP: [f64; 2] = [0.055, 0.095];
/// The number of nearest groups that a fold also holds out, for clustered neighbours.
pub const CLUSTERING_BUFFER: f64 = 4.0;
/// From the dimension to a further factor of it: in few dimensions, independent neighbours cluster too.
pub const CLUSTERING_DIMENSION_RAMP: [f64; 2] = [8.0, 16.0];
/// From the similarity of consecutive samples to the fraction of the next value that is used.
pub const ORDER_RAMP: [f64; 2] = [0.04, 0.08];
/// The number of nearest groups that a fold also holds out, for similar consecutive samples.
pub const ORDER_BUFFER: f64 = 1.5;

// The calibration.

/// A class's rarity is its group count to this power.
pub const RARITY_EXPONENT: f64 = -0.3;
/// The lower bound of a class's response: its mean out-of-fold output on its own samples.
pub const MIN_RESPONSE: f64 = 0.02;
/// The outputs are multiplied by the responses to this power for the score.
pub const SCORE_RESPONSE_EXPONENT: f64 = -0.5;
/// The same for the class, where a stronger correction names rare classes more often.
pub const CLASS_RESPONSE_EXPONENT: f64 = -0.75;
/// The group count at which a class's own response weighs as much as the pooled one.
pub const RESPONSE_PRIOR_COUNT: f64 = 5.0;
/// The group count at which a class's own score quantile weighs as much as the pooled one.
pub const OFFSET_PRIOR_COUNT: f64 = 100.0;
/// The group count at which a class has half the weight of a large class in the threshold.
pub const BALANCE_COUNT: f64 = 5.0;
/// The number of times that a class is thinned to one group, to calibrate classes of one group.
pub const THINNING_COUNT: usize = 24;
/// The sample count past which no further class is thinned.
pub const MAX_THINNED_SAMPLES: usize = 1024;
/// The number of samples that are scored per thinning.
pub const PROBES_PER_THINNING: usize = 16;

// Outlier channels.

/// A channel is an outlier from this many times the typical scale. A ResNet's channels reach 15.
pub const OUTLIER_RATIO: f64 = 20.0;
/// The number of samples from which channel statistics are estimated.
pub const SCALE_SAMPLE_COUNT: usize = 1024;

// The heads.

/// The root mean square of a head's input elements in training.
pub const HEAD_INPUT_RMS: f64 = 2.0;
/// The probe's inverse L2 penalty, as scikit-learn's C for centred vectors of mean squared norm 1.
pub const PROBE_C: f64 = 10.0;
