/// Within these magnitudes, axis arithmetic neither overflows nor underflows.
const MAX_MAGNITUDE: f64 = 1e300;
const MIN_MAGNITUDE: f64 = 1e-280;
/// The minimum span, relative to its magnitude, that can be subdivided despite rounding.
const MIN_RELATIVE_SPAN: f64 = 1e-12;
const MAX_TICK_INTERVALS: f64 = 6.0;
/// Longer tick labels would overlap, so every second tick is dropped.
const MAX_DENSE_LABEL_LEN: usize = 7;

/// A labelled linear range that is never empty.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub label: &'static str,
    pub min: f64,
    pub max: f64,
}

impl Axis {
    /// Pads the range if its span is zero or negligible.
    pub fn new(label: &'static str, min: f64, max: f64) -> Self {
        let min = min.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE);
        let max = max.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE);
        let magnitude = min.abs().max(max.abs());
        let margin = if magnitude < MIN_MAGNITUDE {
            1.0
        } else if max - min < magnitude * MIN_RELATIVE_SPAN {
            magnitude / 10.0
        } else {
            0.0
        };
        Self { label, min: min - margin, max: max + margin }
    }

    pub fn span(&self) -> f64 {
        self.max - self.min
    }

    pub fn contains(&self, value: f64) -> bool {
        (self.min..=self.max).contains(&value)
    }

    /// Maps `value` from the range to `0..=1`, clamping values outside it.
    pub fn normalize_value(&self, value: f64) -> f64 {
        ((value - self.min) / self.span()).clamp(0.0, 1.0)
    }

    /// Tick values and labels, at a step of 1, 2 or 5 times a power of ten.
    pub fn compute_ticks(&self) -> Vec<(f64, String)> {
        let min_step = self.span() / MAX_TICK_INTERVALS;
        let exponent = min_step.log10().floor() as i32;
        let (step, exponent) =
            [(1.0, exponent), (2.0, exponent), (5.0, exponent), (1.0, exponent + 1)]
                .map(|(digit, exponent): (f64, i32)| (digit * 10_f64.powi(exponent), exponent))
                .into_iter()
                .find(|&(step, _)| step >= min_step)
                .unwrap_or((min_step, exponent));
        let multiples = (self.min / step).ceil() as i64..=(self.max / step).floor() as i64;
        let values = multiples.map(|multiple| multiple as f64 * step);
        let ticks: Vec<_> =
            values.map(|value| (value, format_tick_label(value, exponent))).collect();
        let has_long_label = ticks.iter().any(|(_, label)| label.len() > MAX_DENSE_LABEL_LEN);
        ticks.into_iter().step_by(if has_long_label { 2 } else { 1 }).collect()
    }
}

/// Formats `value` to a precision of `10^exponent`.
fn format_tick_label(value: f64, exponent: i32) -> String {
    if value == 0.0 {
        "0".to_owned()
    } else if (-4..=4).contains(&exponent) {
        let decimals = (-exponent).max(0) as usize;
        format!("{value:.decimals$}")
    } else {
        let decimals = (value.abs().log10().floor() as i32 - exponent).max(0) as usize;
        format!("{value:.decimals$e}")
    }
}

#[cfg(test)]
mod tests {
    use super::Axis;

    fn get_tick_labels(min: f64, max: f64) -> Vec<String> {
        Axis::new("", min, max).compute_ticks().into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_values() {
        assert_eq!(get_tick_labels(0.0, 1.0), ["0", "0.2", "0.4", "0.6", "0.8", "1.0"]);
        assert_eq!(get_tick_labels(-130.0, 70.0), ["-100", "-50", "0", "50"]);
        assert_eq!(get_tick_labels(1e-7, 9e-7), ["2e-7", "4e-7", "6e-7", "8e-7"]);
    }

    #[test]
    fn extreme_ranges_have_two_to_seven_distinct_ticks() {
        let ranges =
            [(0.0, 0.0), (7.0, 7.0), (f64::MIN, f64::MAX), (0.0, 5e-324), (1.0, 1.0 + 1e-9)];
        for (min, max) in ranges {
            let labels = get_tick_labels(min, max);
            assert!((2..=7).contains(&labels.len()), "{labels:?}");
            assert!(labels.windows(2).all(|pair| pair[0] != pair[1]), "{labels:?}");
        }
    }
}
