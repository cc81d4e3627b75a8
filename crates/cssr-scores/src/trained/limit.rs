//! One-sided penalties on the logarithm of a statistic.

use cssr_core::{Error, FileErrorKind};

use crate::record::{RecordReader, RecordWriter};

/// The lower bound of a statistic, which keeps its logarithm finite.
const MIN_STATISTIC: f64 = 1e-30;
/// The lower bound of the standard deviation of the logarithm.
const MIN_STD: f64 = 0.02;

/// The side on which a statistic is penalised.
#[derive(Debug, Clone, Copy)]
pub enum Tail {
    Lower,
    Upper,
}

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    log_limit: f32,
    /// The standard deviation of the logarithm; negative for an upper limit.
    signed_std: f32,
}

impl Limit {
    /// The limit beyond which lie `fraction` of `statistics`.
    pub fn fit(statistics: impl Iterator<Item = f64>, tail: Tail, fraction: f64) -> Self {
        let sign = match tail {
            Tail::Lower => 1.0,
            Tail::Upper => -1.0,
        };
        let mut values: Vec<_> = statistics.map(|value| sign * take_log(value)).collect();
        values.sort_unstable_by(f64::total_cmp);
        let std = estimate_std(&values).max(MIN_STD);
        let rank = fraction * values.len() as f64;
        // With too few samples for the quantile, an exponential tail extends their extreme.
        let limit = values[rank as usize] + 0.5 * std * rank.ln().min(0.0);
        Self { log_limit: (sign * limit) as f32, signed_std: (sign * std) as f32 }
    }

    /// Minus the number of standard deviations by which `statistic` is beyond the limit, or 0.
    pub fn compute_penalty(self, statistic: f64) -> f64 {
        let margin = (take_log(statistic) - f64::from(self.log_limit)) / f64::from(self.signed_std);
        // Unlike `min`, this keeps a NaN.
        if margin > 0.0 { 0.0 } else { margin }
    }

    pub fn write(self, name: &str, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_pair(name, [self.log_limit, self.signed_std])
    }

    pub fn read(name: &str, reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        reader.read_pair(name).map(|[log_limit, signed_std]| Self { log_limit, signed_std })
    }
}

fn take_log(statistic: f64) -> f64 {
    (statistic + MIN_STATISTIC).ln()
}

/// From the quantiles one standard deviation either side of a normal mean, so that blank training
/// samples do not inflate it. `sorted` is not empty.
fn estimate_std(sorted: &[f64]) -> f64 {
    let get_quantile = |fraction: f64| sorted[(fraction * sorted.len() as f64) as usize];
    (get_quantile(0.84) - get_quantile(0.16)) / 2.0
}
