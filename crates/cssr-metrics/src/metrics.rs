use serde::{Deserialize, Serialize};

/// The standard open-set metrics, as fractions.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    /// Area under the ROC curve; ties count half.
    pub auroc: f64,
    /// Average precision with known as positive.
    pub auin: f64,
    /// Average precision with unknown as positive and the scores negated.
    pub auout: f64,
    /// The maximum of (TPR + TNR) / 2 over all thresholds.
    pub dtacc: f64,
    /// The fraction of unknown samples rejected at [`threshold`](Self::threshold).
    pub tnr_at_tpr95: f64,
    /// Trapezoidal area under the [OSCR curve](crate::Evaluation::oscr_curve).
    pub oscr: f64,
    /// Accuracy on the known samples, without rejection.
    pub closed_accuracy: f64,
    /// The highest threshold that accepts at least 95% of the known test samples.
    pub threshold: f64,
    /// [Macro-F1](crate::OperatingPoint::macro_f1) at [`threshold`](Self::threshold).
    pub macro_f1: f64,
    /// [Open accuracy](crate::OperatingPoint::open_accuracy) at [`threshold`](Self::threshold).
    pub open_accuracy: f64,
}

/// The names and the accessor of one field of [`Metrics`]. Higher values are better.
///
/// # Example: print every metric
///
/// ```
/// use cssr_metrics::{Evaluation, Metric};
///
/// let metrics = Evaluation::new(&[Some(0), None], &[0, 0], &[0.9, 0.1])?.metrics();
/// for metric in Metric::ALL {
///     println!("{}: {:.3}", metric.label, (metric.value)(&metrics));
/// }
/// # Ok::<(), cssr_metrics::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Metric {
    /// The field name, which is also the JSON key.
    pub key: &'static str,
    /// The display name.
    pub label: &'static str,
    /// Reads the field.
    pub value: fn(&Metrics) -> f64,
}

/// Derives `key` and `value` from one field name, so that they cannot disagree.
macro_rules! define_metric {
    ($field:ident, $label:literal) => {
        Metric { key: stringify!($field), label: $label, value: |metrics| metrics.$field }
    };
}

impl Metric {
    /// [`Metrics::auroc`].
    pub const AUROC: Self = define_metric!(auroc, "AUROC");
    /// [`Metrics::auin`].
    pub const AUIN: Self = define_metric!(auin, "AUIN");
    /// [`Metrics::auout`].
    pub const AUOUT: Self = define_metric!(auout, "AUOUT");
    /// [`Metrics::dtacc`].
    pub const DTACC: Self = define_metric!(dtacc, "DTACC");
    /// [`Metrics::tnr_at_tpr95`].
    pub const TNR_AT_TPR95: Self = define_metric!(tnr_at_tpr95, "TNR@95");
    /// [`Metrics::oscr`].
    pub const OSCR: Self = define_metric!(oscr, "OSCR");
    /// [`Metrics::closed_accuracy`].
    pub const CLOSED_ACCURACY: Self = define_metric!(closed_accuracy, "accuracy");
    /// [`Metrics::open_accuracy`].
    pub const OPEN_ACCURACY: Self = define_metric!(open_accuracy, "open accuracy");
    /// [`Metrics::macro_f1`].
    pub const MACRO_F1: Self = define_metric!(macro_f1, "macro-F1");

    /// Every field of [`Metrics`] except `threshold`, in display order.
    pub const ALL: [Self; 9] = [
        Self::AUROC,
        Self::AUIN,
        Self::AUOUT,
        Self::DTACC,
        Self::TNR_AT_TPR95,
        Self::OSCR,
        Self::CLOSED_ACCURACY,
        Self::OPEN_ACCURACY,
        Self::MACRO_F1,
    ];
}
