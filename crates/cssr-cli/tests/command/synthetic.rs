//! Synthetic embeddings.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const CHANNELS: usize = 24;
/// Class names, each with the axis that its samples cluster around.
pub const BIRDS: [(&str, usize); 3] = [("wren", 0), ("Grünfink", 1), ("barn owl", 2)];

/// The unit vector along `axis`, with uniform noise.
pub fn generate_embedding(axis: usize, rng: &mut SmallRng) -> Vec<f32> {
    (0..CHANNELS).map(|channel| f32::from(channel == axis) + rng.random_range(-0.1..0.1)).collect()
}

pub fn generate_csv(classes: &[(&str, usize)], samples_per_class: usize, seed: u64) -> String {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut text = "label".to_owned();
    for channel in 0..CHANNELS {
        write!(text, ",f{channel}").unwrap();
    }
    for (name, axis) in classes.iter().cycle().take(samples_per_class * classes.len()) {
        write!(text, "\n\"{}\"", name.replace('"', "\"\"")).unwrap();
        for value in generate_embedding(*axis, &mut rng) {
            write!(text, ",{value}").unwrap();
        }
    }
    text
}

/// Repeats the data rows of `csv` `copy_count` times, with a little noise.
pub fn add_near_duplicates(csv: &str, copy_count: usize) -> String {
    let mut rng = SmallRng::seed_from_u64(0);
    let (header, rows) = csv.split_once('\n').unwrap();
    let mut text = header.to_owned();
    for row in (0..copy_count).flat_map(|_| rows.lines()) {
        let (name, cells) = row.split_once(',').unwrap();
        write!(text, "\n{name}").unwrap();
        for value in cells.split(',').map(|cell| cell.parse::<f32>().unwrap()) {
            write!(text, ",{}", value + rng.random_range(-0.01..0.01)).unwrap();
        }
    }
    text
}

/// Prepends the column `name`, whose cell in each data row is `get_cell(row_index)`.
pub fn prepend_column(csv: &str, name: &str, get_cell: impl Fn(usize) -> usize) -> String {
    let (header, rows) = csv.split_once('\n').unwrap();
    let mut text = format!("{name},{header}");
    for (row_index, row) in rows.lines().enumerate() {
        write!(text, "\n{},{row}", get_cell(row_index)).unwrap();
    }
    text
}

pub fn reverse_columns(csv: &str) -> String {
    csv.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect()
}
