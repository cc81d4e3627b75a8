//! `cssr embed`.

use std::io::Write;

use burn::tensor::Device;
use cssr_cli::files::{ColumnOptions, GroupSource, LabelSource, encode_npz};

use crate::arguments::EmbedArgs;
use crate::display::format_path;
use crate::encoder::{Encoder, InputKind};
use crate::error::Error;
use crate::input::Input;
use crate::output_path::{check_extension, write_file};
use crate::samples::Samples;
use crate::stderr::print_diagnostic;

pub fn run(args: &EmbedArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    check_extension(&args.output, "an .npz file", &["npz"])?;
    let columns = ColumnOptions {
        group_source: GroupSource::SameFile,
        label_column: args.label_column.as_deref(),
        text_column: args.text_column.as_deref(),
        // Embeddings beside the text are not the input here.
        model_text_column: Some("text"),
        ..ColumnOptions::default()
    };
    let inputs: Vec<_> = Input::open_unlabeled(&args.inputs, true, LabelSource::Optional, columns)
        .collect::<Result<_, _>>()?;
    let kind = inputs[0].kind();
    if let Some(input) =
        inputs.iter().find(|input| input.kind() != kind || kind == InputKind::Embeddings)
    {
        return Err(Error::NotEmbeddable { path: input.path().into(), kind: input.kind().name() });
    }
    let encoder = Encoder::load(kind, args.backbone.as_deref(), args.cache, device)?
        .expect("the input is images or text");
    let mut samples = Samples::default();
    for input in inputs {
        let path = input.path().to_owned();
        input.stream_readable(Some(&encoder), args.skip_unreadable, |batch| {
            samples.append(batch, &path)
        })?;
    }
    if samples.0.labels.len() < samples.len() {
        let message = "no labels are written; they require a label column in every file, or one \
                       directory with a subdirectory per class";
        print_diagnostic("note", &message);
    }
    let bytes = encode_npz(&samples.0, encoder.channels())
        .map_err(|cause| Error::Write { path: args.output.clone(), cause })?;
    write_file(&args.output, &bytes)?;
    writeln!(
        writer,
        "Wrote {}\n{} embeddings of dimension {}",
        format_path(&args.output),
        samples.len(),
        encoder.channels()
    )?;
    Ok(())
}
