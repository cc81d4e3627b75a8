//! Prints the means over the seeds as Markdown tables.

use cssr::Score;

use crate::evaluation::Measurement;

const MAX_LOGIT_INDEX: usize = 1;

fn compute_mean(seeds: &[&Measurement], get_value: impl Fn(&Measurement) -> f64) -> f64 {
    seeds.iter().map(|&measurement| get_value(measurement)).sum::<f64>() / seeds.len() as f64
}

fn print_row(name: &str, values: &[f64]) {
    let cells: Vec<_> = values.iter().map(|value| format!("{value:.1}")).collect();
    println!("| {name} | {} |", cells.join(" | "));
}

pub fn print_tables(measurements: &[Measurement]) {
    let mut rows: Vec<Vec<&Measurement>> = Vec::new();
    for measurement in measurements {
        match rows.iter_mut().find(|seeds| seeds[0].row_name == measurement.row_name) {
            Some(seeds) => seeds.push(measurement),
            None => rows.push(vec![measurement]),
        }
    }
    print_quality_table(&rows);
    print_blank_table(&rows);
}

fn print_quality_table(rows: &[Vec<&Measurement>]) {
    println!(
        "| % | Max logit | Best baseline | Our scores | CSSR | Lead | Linear accuracy | Head accuracy \
         | Recognizer accuracy | Known accepted |\n|---|{}",
        "--:|".repeat(9)
    );
    let mut means = [0.0; 9];
    for seeds in rows {
        let compute_baseline =
            |index| compute_mean(seeds, |seed| seed.linear.baseline_aurocs[index]);
        let auroc = compute_mean(seeds, |seed| seed.cssr.auroc);
        let values = [
            compute_baseline(MAX_LOGIT_INDEX),
            (0..Score::BASELINES.len()).map(compute_baseline).fold(0.0, f64::max),
            compute_mean(seeds, |seed| seed.linear.recommended_auroc),
            auroc,
            auroc - compute_baseline(MAX_LOGIT_INDEX),
            compute_mean(seeds, |seed| seed.linear.accuracy),
            compute_mean(seeds, |seed| seed.cssr.head_accuracy),
            compute_mean(seeds, |seed| seed.cssr.accuracy),
            compute_mean(seeds, |seed| seed.cssr.known_accepted),
        ];
        print_row(&seeds[0].row_name, &values);
        means.iter_mut().zip(values).for_each(|(mean, value)| *mean += value / rows.len() as f64);
    }
    print_row("Mean", &means);
}

fn print_blank_table(rows: &[Vec<&Measurement>]) {
    println!(
        "\n| % accepted | Uniform | Gaussian | Flat | With negatives: uniform | Gaussian | Flat | AUROC |\n|---|{}",
        "--:|".repeat(7)
    );
    for seeds in rows.iter().filter(|seeds| seeds[0].cssr.auroc_with_negatives.is_some()) {
        let get_cell = |seed: &Measurement, column: usize| {
            let results = &seed.cssr;
            let rates = results.blank_accepted.iter().chain(&results.blank_accepted_with_negatives);
            *rates
                .chain(&results.auroc_with_negatives)
                .nth(column)
                .expect("there are seven columns")
        };
        let values: Vec<_> =
            (0..7).map(|column| compute_mean(seeds, |seed| get_cell(seed, column))).collect();
        print_row(&seeds[0].row_name, &values);
    }
}
