//! `cssr calibrate`.

use std::io::Write;

use burn::tensor::{DType, Device, Int, Tensor};
use cssr_cli::files::GroupSource;
use cssr_vision::data::Split;

use crate::arguments::CalibrateArgs;
use crate::class_names::ClassIndex;
use crate::display::{format_path, format_percent};
use crate::error::Error;
use crate::model::Model;
use crate::output_path::check_model_path;
use crate::samples::{Samples, create_embedding_tensor};

const BATCH_SIZE: usize = 2048;

pub fn run(args: &CalibrateArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let mut model = Model::load(&args.model, device)?;
    check_model_path(&args.output)?;
    let accept_rate = args.accept.unwrap_or(model.recognizer.threshold().accept_rate());
    if let Some(path) = &args.data {
        let channels = model.schema.channels;
        let input = model.open_labeled(path, &args.options, Split::Test, GroupSource::Ignored)?;
        let encoder = model.prepare_input(&input)?;
        let mut samples = Samples::read(input, encoder, channels, args.options.skip_unreadable)?;
        samples.drop_empty_texts(path);
        let classes = ClassIndex::new(model.recognizer.class_names());
        let labels = samples
            .0
            .labels
            .iter()
            .map(|label| Ok(model.recognizer.get_label(classes.require_class(label, path)?)));
        let labels = labels.collect::<Result<Vec<_>, Error>>()?;
        let batches =
            samples.0.values.chunks(BATCH_SIZE * channels).zip(labels.chunks(BATCH_SIZE)).map(
                |(values, labels)| {
                    let labels = Tensor::<1, Int>::from_data(labels, (&Device::flex(), DType::I64));
                    (create_embedding_tensor(values.into(), channels), labels)
                },
            );
        model.recognizer.recalibrate(batches, accept_rate)?;
    } else {
        model.recognizer.set_accept_rate(accept_rate)?;
    }
    model.recognizer.save(&args.output)?;
    let threshold = model.recognizer.threshold();
    writeln!(
        writer,
        "Wrote {}\nThe threshold {:.4} accepts {}% of known samples, as estimated from {:.0} independent ones",
        format_path(&args.output),
        threshold.value(),
        format_percent(accept_rate),
        threshold.effective_count()
    )?;
    Ok(())
}
