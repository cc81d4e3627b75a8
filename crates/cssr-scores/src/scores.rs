//! The scores of a batch, on the device and on the host.

use burn::tensor::{Int, Tensor, TensorData, Transaction};
use cssr_core::Error;
use cssr_kernels::ExecutionError;
use cssr_kernels::ops::summary::COLUMNS;

use crate::trained::Limit;

/// The scores of a batch.
#[derive(Debug, Clone, PartialEq)]
pub struct Scores {
    /// Each sample's most probable class.
    pub predicted_classes: Vec<usize>,
    /// One column per score of the [config](crate::ScoringConfig::scores). Features far out of
    /// range can overflow a score.
    pub columns: Vec<Vec<f64>>,
    /// Each sample's mean `‖z‖₁`. For frozen embeddings, the squared norm after L2 normalisation:
    /// 1, or 0 for an embedding that is all zeros or matches a negative.
    pub activations: Vec<f64>,
}

/// Scores that are still on the device.
#[derive(Debug, Clone)]
pub struct PendingScores(pub(crate) DeviceScores);

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one per batch")]
pub(crate) enum DeviceScores {
    /// An empty batch.
    Empty { column_count: usize },
    /// The table of the summary kernel, and where each score is.
    Summary { table: Tensor<2>, columns: Vec<ColumnSource> },
    /// A tensor for each field of [`Scores`].
    Columns { classes: Tensor<1, Int>, activations: Tensor<1>, columns: Vec<Tensor<1>> },
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one per score")]
pub(crate) enum ColumnSource {
    /// The table's error: RCSSR's s1.
    Error,
    /// Minus the table's error, which was divided by squared norms of at least `norm_floor`: CSSR's s1.
    RelativeError { norm_floor: f64 },
    /// The table's first-order score.
    FirstOrder,
    /// A score that the table lacks.
    Tensor(Tensor<1>),
    /// The sum of the penalties of some statistics.
    Penalties(Vec<(Tensor<1>, Limit)>),
}

impl PendingScores {
    /// Waits for the device, and reads the scores in one transaction.
    ///
    /// # Errors
    ///
    /// [`Error::NonFiniteFeatures`] or [`Error::Execution`].
    pub fn read(self) -> Result<Scores, Error> {
        let scores = match self.0 {
            DeviceScores::Empty { column_count } => Scores {
                predicted_classes: Vec::new(),
                columns: vec![Vec::new(); column_count],
                activations: Vec::new(),
            },
            DeviceScores::Summary { table, columns } => read_summary(table, &columns)?,
            DeviceScores::Columns { classes, activations, columns } => {
                let transaction = Transaction::default().register(classes).register(activations);
                let data =
                    execute_read(columns.into_iter().fold(transaction, Transaction::register))?;
                Scores {
                    predicted_classes: data[0].iter().map(|class: i64| class as usize).collect(),
                    columns: data[2..].iter().map(widen_to_f64).collect(),
                    activations: widen_to_f64(&data[1]),
                }
            }
        };
        check_activations(&scores.activations)?;
        Ok(scores)
    }
}

fn read_summary(table: Tensor<2>, columns: &[ColumnSource]) -> Result<Scores, Error> {
    let mut transaction = Transaction::default().register(table);
    for column in columns {
        match column {
            ColumnSource::Tensor(tensor) => transaction = transaction.register(tensor.clone()),
            ColumnSource::Penalties(tests) => {
                for (statistic, _) in tests {
                    transaction = transaction.register(statistic.clone());
                }
            }
            _ => {}
        }
    }
    let data = execute_read(transaction)?;
    let rows = || parse_summary(&data[0]);
    let mut tensor_columns = data[1..].iter().map(widen_to_f64);
    let columns = columns.iter().map(|column| match *column {
        ColumnSource::Error => rows().map(|row| row.error).collect(),
        // An all-zero sample is reconstructed perfectly, so its shortfall from the floor counts as error.
        ColumnSource::RelativeError { norm_floor } => rows()
            .map(|row| -row.error - (norm_floor - row.activation).max(0.0) / norm_floor.powi(2))
            .collect(),
        ColumnSource::FirstOrder => rows().map(|row| row.first_order).collect(),
        ColumnSource::Tensor(_) => tensor_columns.next().expect("each tensor was registered"),
        ColumnSource::Penalties(ref tests) => {
            let mut penalties = vec![0.0; rows().count()];
            for ((_, limit), statistics) in tests.iter().zip(&mut tensor_columns) {
                for (penalty, statistic) in penalties.iter_mut().zip(statistics) {
                    *penalty += limit.compute_penalty(statistic);
                }
            }
            penalties
        }
    });
    Ok(Scores {
        columns: columns.collect(),
        predicted_classes: rows().map(|row| row.class).collect(),
        activations: rows().map(|row| row.activation).collect(),
    })
}

/// One sample's row of the summary table.
pub(crate) struct SummaryRow {
    pub class: usize,
    pub error: f64,
    pub first_order: f64,
    pub activation: f64,
}

pub(crate) fn parse_summary(table: &TensorData) -> impl Iterator<Item = SummaryRow> {
    let (rows, _) = as_f32_slice(table).as_chunks::<COLUMNS>();
    rows.iter().map(|&[class, error, first_order, activation]| SummaryRow {
        class: class as usize,
        error: error.into(),
        first_order: first_order.into(),
        activation: activation.into(),
    })
}

pub(crate) fn execute_read(transaction: Transaction) -> Result<Vec<TensorData>, ExecutionError> {
    transaction.try_execute().map_err(ExecutionError::new)
}

pub(crate) fn as_f32_slice(data: &TensorData) -> &[f32] {
    data.as_slice().expect("scores are computed in f32")
}

pub(crate) fn widen_to_f64(data: &TensorData) -> Vec<f64> {
    as_f32_slice(data).iter().copied().map(f64::from).collect()
}

/// A non-finite feature makes its sample's activation non-finite.
pub(crate) fn check_activations(activations: &[f64]) -> Result<(), Error> {
    match activations.iter().position(|activation| !activation.is_finite()) {
        Some(index) => Err(Error::NonFiniteFeatures { index }),
        None => Ok(()),
    }
}

pub(crate) fn check_finite(scores: &[f64]) -> Result<(), Error> {
    match scores.iter().position(|score| !score.is_finite()) {
        Some(index) => Err(Error::NonFiniteScore { index, score: scores[index] }),
        None => Ok(()),
    }
}
