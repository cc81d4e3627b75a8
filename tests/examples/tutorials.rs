//! The examples that have their own training loop.

use image::{Rgb, RgbImage};
use tempfile::tempdir;

use crate::commands::{capture_stdout, create_example_command};
use crate::layouts::save_image;

#[test]
fn digits_separates_known_from_unknown_digits() {
    let stdout = capture_stdout(create_example_command("digits").args(["--steps", "60"]));
    for head in ["CSSR ", "RCSSR ", "linear "] {
        let row = stdout.lines().find(|line| line.starts_with(head)).unwrap();
        let percentages: Vec<f64> =
            row.split_whitespace().skip(1).map(|cell| cell.parse().unwrap()).collect();
        let accuracy = percentages[0];
        let auroc = percentages[1];
        assert!(accuracy > 90.0 && auroc > 75.0, "{stdout}");
    }
}

#[test]
fn custom_backbone_rejects_the_unknown_pattern() {
    let stdout = capture_stdout(&mut create_example_command("custom_backbone"));
    assert!(stdout.contains("pattern 4: unknown"), "{stdout}");
    assert!(stdout.matches("class").count() >= 3, "{stdout}");
}

#[test]
fn fine_tune_trains_a_pretrained_resnet() {
    let directory = tempdir().unwrap();
    for (class, image_count) in [100_u32, 100, 20].into_iter().enumerate() {
        for index in 0..image_count {
            let stripes = RgbImage::from_fn(32, 32, |x, y| {
                let phase = [x, y, x ^ y][class] + index;
                Rgb([(phase % 8 * 32) as u8; 3])
            });
            save_image(&directory.path().join(format!("{class}/{index}.png")), stripes);
        }
    }
    let mut command = create_example_command("fine_tune");
    command.arg(directory.path()).args(["--unknown", "1", "--epochs", "2"]);
    let stdout = capture_stdout(&mut command);
    assert!(stdout.starts_with("unknown: 2\naccuracy 100.0"), "{stdout}");
}

#[test]
fn learner_saves_a_model_that_rejects_the_unknown_pattern() {
    let directory = tempdir().unwrap();
    let stdout = capture_stdout(create_example_command("learner").arg(directory.path()));
    assert!(stdout.ends_with("pattern 2: class 2\npattern 3: unknown\n"), "{stdout}");
}
