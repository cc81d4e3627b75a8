//! Writes embeddings and their names as an `.npz` archive.

use std::io::{self, BufWriter, Cursor, Write};

use npyz::{DType, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::files::batch::Batch;

/// The bytes of an archive with `features`, `ids`, and `labels` and `groups` if `batch` has one per sample.
///
/// # Errors
///
/// If the archive cannot be encoded.
pub fn encode_npz(batch: &Batch, channels: usize) -> io::Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let row_count = batch.ids.len() as u64;
    archive.start_file("features.npy", options)?;
    write_array::<f32>(&mut archive, "<f4", &[row_count, channels as u64], batch.values.iter())?;
    for (name, texts) in [("ids", &batch.ids), ("labels", &batch.labels), ("groups", &batch.groups)]
    {
        if texts.len() == batch.ids.len() {
            archive.start_file(format!("{name}.npy"), options)?;
            let width = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
            write_array::<str>(
                &mut archive,
                &format!("<U{width}"),
                &[row_count],
                texts.iter().map(String::as_str),
            )?;
        }
    }
    Ok(archive.finish()?.into_inner())
}

fn write_array<'a, T: npyz::Serialize + ?Sized + 'a>(
    writer: impl Write,
    dtype: &str,
    shape: &[u64],
    mut elements: impl Iterator<Item = &'a T>,
) -> io::Result<()> {
    let dtype = DType::Plain(dtype.parse().map_err(io::Error::other)?);
    let mut array = WriteOptions::<T>::new()
        .dtype(dtype)
        .shape(shape)
        .writer(BufWriter::new(writer))
        .begin_nd()?;
    elements.try_for_each(|element| array.push(element))?;
    array.finish()
}
