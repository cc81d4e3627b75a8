//! How often the error map blames the unknown half of two CIFAR-10 test images side by side.
//!
//!     cargo bench --bench explanations -- DATA MODEL_DIRECTORY SPLIT [--report FILE.html]

use std::error::Error;
use std::path::PathBuf;

use burn::tensor::{Device, Tensor, TensorData};
use clap::Parser;
use cssr_benchmarks::Classifier;
use cssr_benchmarks::augment::Augmentation;
use cssr_benchmarks::data::Images;
use cssr_benchmarks::protocol::{Protocol, SplitFamily};
use cssr_report::{Gallery, Thumbnail, draw_overlay};
use image::{RgbImage, imageops};

const PAIR_COUNT: usize = 2000;
const BATCH_SIZE: usize = 100;
const SHOWN_PAIR_COUNT: usize = 24;

#[derive(Parser)]
struct Args {
    /// The directory of CIFAR-10
    data: PathBuf,
    /// The `model` directory of a run of the cifar10 example
    model: PathBuf,
    /// The split of that run
    split: usize,
    /// Write the first overlays to this page
    #[arg(long)]
    report: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

fn load_batch(images: &Images, indices: &[usize]) -> Result<Tensor<4>, Box<dyn Error>> {
    let shape = [indices.len(), 3, images.image_size(), images.image_size()];
    let pixels = Augmentation::None.create_batch(images, indices, 0)?;
    Ok(Tensor::from_data(TensorData::new(pixels, shape), &Device::flex()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let args = Args::parse();
    let task = Protocol::Cifar10.load(Some(&args.data), SplitFamily::Cssr, args.split)?;
    let classifier = Classifier::load(&args.model, &Device::flex())?;
    let size = classifier.image_size() as u32;
    let mut correct_count = 0;
    let mut thumbnails = Vec::new();
    for (batch_index, indices) in (0..PAIR_COUNT).collect::<Vec<_>>().chunks(BATCH_SIZE).enumerate()
    {
        let unknown_index = batch_index % 2;
        let mut halves = [&task.unknown, &task.known];
        halves.rotate_left(unknown_index);
        let pairs =
            Tensor::cat(vec![load_batch(halves[0], indices)?, load_batch(halves[1], indices)?], 3);
        let features = classifier.backbone.forward(pairs);
        let maps = classifier.recognizer.explain(features)?;
        for (map, &index) in maps.iter().zip(indices) {
            let [height, width] = map.size.ok_or("the features are not maps")?;
            let mut sums = [0.0; 2];
            for (pixel, value) in map.values.iter().enumerate() {
                // An odd width has a middle column, which is in neither half.
                if 2 * (pixel % width) + 1 != width {
                    sums[2 * (pixel % width) / width] += value;
                }
            }
            correct_count += usize::from(sums[unknown_index] > sums[1 - unknown_index]);
            if index < SHOWN_PAIR_COUNT {
                let mut pair = RgbImage::new(2 * size, size);
                for (images, left) in halves.iter().zip([0, size]) {
                    imageops::replace(&mut pair, &images.image(index)?, left.into(), 0);
                }
                let image = draw_overlay(&pair, &map.values, [height, width])?;
                let names = halves.map(|images| images.class_names()[images.label(index)].as_str());
                thumbnails.push(Thumbnail { image, caption: names.join(", ") });
            }
        }
    }
    let percent = 100.0 * correct_count as f64 / PAIR_COUNT as f64;
    println!("The unknown half has the higher error in {percent:.1}% of {PAIR_COUNT} pairs.");
    if let Some(path) = args.report {
        let mut gallery = Gallery::new("Error maps");
        gallery.add_samples("Pairs", "The left image is of an unknown class.", thumbnails)?;
        std::fs::write(path, gallery.render())?;
    }
    Ok(())
}
