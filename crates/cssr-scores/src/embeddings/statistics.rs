//! Order statistics of small samples.

/// The median of `values`, or `None` if there are none.
pub fn compute_median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

/// Rises linearly from 0 at `start` to 1 at `end`.
pub fn apply_ramp(value: f64, [start, end]: [f64; 2]) -> f64 {
    ((value - start) / (end - start)).clamp(0.0, 1.0)
}

/// The weighted mean of `(value, weight)` pairs; NaN if there are none.
pub fn compute_weighted_mean(pairs: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let (sum, total) = pairs
        .into_iter()
        .fold((0.0, 0.0), |(sum, total), (value, weight)| (sum + value * weight, total + weight));
    sum / total
}

/// Non-empty values in ascending order, each with its original index.
pub struct SortedValues(Vec<(f64, usize)>);

impl SortedValues {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Self {
        let mut pairs: Vec<_> = values.into_iter().zip(0..).collect();
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self(pairs)
    }

    /// For each of the ascending `levels`, the lowest value whose cumulative weight fraction reaches it.
    pub fn find_quantiles(
        &self,
        get_weight: impl Fn(usize) -> f64,
        levels: impl IntoIterator<Item = f64>,
    ) -> Vec<f64> {
        let total: f64 = self.0.iter().map(|&(_, index)| get_weight(index)).sum();
        let mut rank = 0;
        let mut cumulative = get_weight(self.0[0].1);
        let find_next = |level: f64| {
            while cumulative < level * total * (1.0 - 1e-12) && rank + 1 < self.0.len() {
                rank += 1;
                cumulative += get_weight(self.0[rank].1);
            }
            self.0[rank].0
        };
        levels.into_iter().map(find_next).collect()
    }
}
