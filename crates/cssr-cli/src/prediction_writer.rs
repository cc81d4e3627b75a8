//! Streaming output of predictions, as a table, CSV or JSON Lines.

use std::io::{self, Write};

use cssr::{ClassProbability, Prediction, Rejection};
use serde::Serialize;

use crate::arguments::OutputFormat;
use crate::display::{escape_control_chars, escape_csv_formula, truncate_text};
use crate::table::format_table_row;

const HEADER: [&str; 5] = ["id", "class", "nearest", "score", "p_value"];
/// `id`, `class` and `nearest` are left-aligned in a table.
const TEXT_COLUMN_COUNT: usize = 3;
const SCORE_WIDTH: usize = 8;
/// The class of a rejected sample, in a table and in CSV.
const UNKNOWN_CLASS: &str = "unknown";

/// The format, and the columns that follow those of [`HEADER`].
#[derive(Clone, Copy)]
pub struct Layout {
    pub format: OutputFormat,
    pub top_k: usize,
    pub has_text: bool,
    pub has_errors: bool,
}

pub struct PredictionWriter<W> {
    writer: W,
    layout: Layout,
    column_widths: [usize; HEADER.len()],
    is_header_written: bool,
}

impl<W: Write> PredictionWriter<W> {
    pub fn new(writer: W, layout: Layout, class_names: &[String]) -> Self {
        let name_widths = class_names.iter().map(|name| name.chars().count());
        let name_width = name_widths.fold(UNKNOWN_CLASS.len(), usize::max);
        let column_widths = [HEADER[0].len(), name_width, name_width, SCORE_WIDTH, HEADER[4].len()];
        Self { writer, layout, column_widths, is_header_written: false }
    }

    /// Widens the `id` column of the table to fit `ids`.
    pub fn widen_id_column(&mut self, ids: impl Iterator<Item = impl AsRef<str>>) {
        let id_widths = ids.map(|id| id.as_ref().chars().count());
        self.column_widths[0] = id_widths.fold(self.column_widths[0], usize::max);
    }

    /// Writes and flushes `records`. The first call also writes the header.
    pub fn write_records(&mut self, records: &[Record]) -> io::Result<()> {
        match self.layout.format {
            OutputFormat::Jsonl => self.write_jsonl(records)?,
            OutputFormat::Csv => self.write_csv(records)?,
            OutputFormat::Table => self.write_table(records)?,
        }
        self.is_header_written = true;
        self.writer.flush()
    }

    fn write_jsonl(&mut self, records: &[Record]) -> io::Result<()> {
        for record in records {
            serde_json::to_writer(&mut self.writer, record)?;
            self.writer.write_all(b"\n")?;
        }
        Ok(())
    }

    fn write_csv(&mut self, records: &[Record]) -> io::Result<()> {
        let Layout { top_k, has_text, has_errors, .. } = self.layout;
        let mut csv_writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        if !self.is_header_written {
            let ranks: Vec<_> = (1..=top_k)
                .map(|rank| [format!("class_{rank}"), format!("probability_{rank}")])
                .collect();
            let last_columns = Vec::from_iter(
                has_text.then_some("text").into_iter().chain(has_errors.then_some("error")),
            );
            csv_writer.serialize((HEADER, ranks, last_columns))?;
        }
        for record in records {
            let names = [record.id, record.class_cell(), record.nearest.unwrap_or("")]
                .map(escape_csv_formula);
            let get_rank = |rank: usize| {
                record
                    .top_k
                    .get(rank)
                    .map(|entry| (escape_csv_formula(entry.class), Some(entry.probability)))
            };
            let ranks: Vec<_> = (0..top_k).map(|rank| get_rank(rank).unwrap_or_default()).collect();
            let last_cells = has_text
                .then_some(record.text)
                .into_iter()
                .chain(has_errors.then_some(record.error.as_deref()));
            let last_cells: Vec<_> =
                last_cells.map(|cell| escape_csv_formula(cell.unwrap_or(""))).collect();
            csv_writer.serialize((names, record.score, record.p_value, ranks, last_cells))?;
        }
        self.writer.write_all(&csv_writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }

    fn write_table(&mut self, records: &[Record]) -> io::Result<()> {
        self.widen_id_column(records.iter().map(|record| record.id));
        if !self.is_header_written {
            let extra_columns = self
                .layout
                .has_text
                .then_some("text")
                .into_iter()
                .chain((self.layout.top_k > 0).then_some("[probabilities]"));
            self.write_table_row(&HEADER, &Vec::from_iter(extra_columns).join("  "))?;
        }
        for record in records {
            let [score, p_value] = [record.score, record.p_value]
                .map(|value| value.map_or_else(String::new, |value| format!("{value:.3}")));
            let class = match &record.error {
                Some(error) => format!("error: {error}"),
                None => record.class_cell().to_owned(),
            };
            let ranks: Vec<_> = record
                .top_k
                .iter()
                .map(|entry| format!("{} {:.2}", entry.class, entry.probability))
                .collect();
            let ranks = (!ranks.is_empty()).then(|| format!("[{}]", ranks.join(", ")));
            let extra_cells = Vec::from_iter(
                record.text.map(|text| truncate_text(text).into_owned()).into_iter().chain(ranks),
            );
            self.write_table_row(
                &[record.id, &class, record.nearest.unwrap_or(""), &score, &p_value],
                &extra_cells.join("  "),
            )?;
        }
        Ok(())
    }

    fn write_table_row(&mut self, cells: &[&str], suffix: &str) -> io::Result<()> {
        let line = format_table_row(TEXT_COLUMN_COUNT, &self.column_widths, cells)
            + &escape_control_chars(suffix);
        writeln!(self.writer, "{}", line.trim_end())
    }
}

/// One output row. The field names are the JSON keys.
#[derive(Serialize, Default)]
pub struct Record<'a> {
    id: &'a str,
    class: Option<&'a str>,
    nearest: Option<&'a str>,
    score: Option<f64>,
    p_value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top_k: Vec<RankedClass<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct RankedClass<'a> {
    class: &'a str,
    probability: f64,
}

impl<'a> Record<'a> {
    pub fn new(
        id: &'a str,
        text: Option<&'a String>,
        prediction: &Prediction,
        top_classes: &[ClassProbability],
        class_names: &'a [String],
    ) -> Self {
        let get_name = |class: usize| class_names[class].as_str();
        Self {
            id,
            class: prediction.class.map(get_name),
            nearest: Some(get_name(prediction.nearest)),
            score: Some(prediction.score),
            p_value: Some(prediction.p_value),
            reason: prediction.rejection().map(|reason| {
                if reason == Rejection::LowScore { "low_score" } else { "out_of_range" }
            }),
            top_k: top_classes
                .iter()
                .map(|entry| RankedClass {
                    class: get_name(entry.class),
                    probability: entry.probability,
                })
                .collect(),
            text: text.map(String::as_str),
            error: None,
        }
    }

    pub fn from_error(id: &'a str, error: String) -> Self {
        Self { id, error: Some(error), ..Self::default() }
    }

    fn class_cell(&self) -> &'a str {
        self.class.unwrap_or(if self.error.is_some() { "" } else { UNKNOWN_CLASS })
    }
}
