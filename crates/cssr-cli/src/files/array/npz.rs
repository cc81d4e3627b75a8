//! Streaming of one member of an `.npz` archive.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::npy;
use super::raw::RawArray;
use crate::files::error::FileErrorKind;
use crate::files::text::quote_names;

/// The maximum compression ratio of Deflate.
const MAX_DEFLATE_RATIO: u64 = 1032;

pub(super) fn open_array(
    mut file: File,
    file_size: u64,
    names: &[&'static str],
) -> Result<RawArray, FileErrorKind> {
    let entry = find_entry(&file, names)?;
    let available_size = entry.compressed_size.min(file_size.saturating_sub(entry.data_offset));
    let max_ratio = if entry.is_deflated { MAX_DEFLATE_RATIO } else { 1 };
    if entry.size > available_size.saturating_mul(max_ratio) {
        return Err(FileErrorKind::SizeMismatch { expected: entry.size, actual: available_size });
    }
    file.seek(SeekFrom::Start(entry.data_offset))?;
    let compressed = file.take(entry.compressed_size);
    let decompressed: Box<dyn Read + Send> = if entry.is_deflated {
        Box::new(DeflateDecoder::new(compressed))
    } else {
        Box::new(compressed)
    };
    let reader = EntryReader {
        inner: CrcReader::new(decompressed.take(entry.size)),
        expected_crc: entry.crc,
    };
    Ok(RawArray { data_offset: None, ..npy::open_array(reader, entry.size, names[0])? })
}

struct ZipEntry {
    data_offset: u64,
    compressed_size: u64,
    size: u64,
    is_deflated: bool,
    crc: u32,
}

fn find_entry(file: &File, names: &[&'static str]) -> Result<ZipEntry, FileErrorKind> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(FileErrorKind::malformed)?;
    let Some(index) = names.iter().find_map(|name| archive.index_for_name(&format!("{name}.npy")))
    else {
        let strip_extension =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches(".npy").to_owned();
        let found: Vec<_> = archive.file_names_raw().map(strip_extension).collect();
        return Err(FileErrorKind::MissingArray { name: names[0], found: quote_names(&found) });
    };
    // `by_index` rejects encryption, and compression methods that NumPy does not use.
    let entry = archive.by_index(index).map_err(FileErrorKind::malformed)?;
    Ok(ZipEntry {
        data_offset: entry
            .data_start()
            .ok_or_else(|| FileErrorKind::malformed("a ZIP entry has no data offset"))?,
        compressed_size: entry.compressed_size(),
        size: entry.size(),
        is_deflated: entry.compression() != CompressionMethod::Stored,
        crc: entry.crc32(),
    })
}

/// Verifies an entry's CRC at its end. The reader of `zip` borrows its archive, so it cannot be
/// stored between batches.
struct EntryReader {
    inner: CrcReader<io::Take<Box<dyn Read + Send>>>,
    expected_crc: u32,
}

impl Read for EntryReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        let is_eof = self.inner.get_ref().limit() == 0 || (byte_count == 0 && !buffer.is_empty());
        if is_eof && self.inner.crc().sum() != self.expected_crc {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "checksum mismatch"));
        }
        Ok(byte_count)
    }
}
