//! `cssr metrics`.

use std::io::Write;

use cssr::metrics::Evaluation;
use cssr_cli::files::read_scores;

use crate::arguments::MetricsArgs;
use crate::error::Error;
use crate::table::write_metrics_table;

pub fn run(args: &MetricsArgs, writer: &mut impl Write) -> Result<(), Error> {
    let table = read_scores(&args.scores)?;
    let evaluation = Evaluation::new(&table.labels, &table.predicted, &table.scores)?;
    evaluation.check_has_unknowns()?;
    let metrics = evaluation.metrics();
    if args.json {
        return Ok(writeln!(writer, "{}", serde_json::json!(metrics))?);
    }
    write_metrics_table(writer, &[("score".into(), metrics)])?;
    let unknown_count = table.labels.iter().filter(|label| label.is_none()).count();
    let known_count = table.labels.len() - unknown_count;
    writeln!(
        writer,
        "\n{known_count} known and {unknown_count} unknown samples; the threshold {} accepts 95% \
         of the known samples.",
        metrics.threshold
    )?;
    Ok(())
}
