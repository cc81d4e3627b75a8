//! NumPy and safetensors arrays.

use std::fs;
use std::path::Path;

use cssr_cli::files::{Batch, FileError, LabelSource, SampleFile, is_sample_file};

use crate::support::{
    FEATURE_VALUES, INTEGER_LABELS, STRING_LABELS, assert_error, encode_npy, get_fixture_path,
    read_all, with_temp_file,
};

fn read_features(name: &str, content: impl AsRef<[u8]>) -> Result<Batch, FileError> {
    with_temp_file(name, content, |path| read_all(path, LabelSource::Ignored))
}

fn read_npy(descr: &str, shape: &str, data: &[u8]) -> Result<Batch, FileError> {
    read_features("x.npy", encode_npy(descr, shape, data))
}

fn read_f64_matrix(values: [f64; 4]) -> Result<Batch, FileError> {
    read_npy("'<f8'", "(2, 2)", values.map(f64::to_le_bytes).as_flattened())
}

#[test]
fn all_formats_yield_the_same_samples() {
    for (name, labels) in [
        ("stored.npz", INTEGER_LABELS),
        ("deflated.npz", STRING_LABELS),
        ("fortran.npz", INTEGER_LABELS),
        ("f32.safetensors", INTEGER_LABELS),
        ("bf16.safetensors", INTEGER_LABELS),
        ("pandas.csv", STRING_LABELS),
        ("german.csv", INTEGER_LABELS),
        ("utf16.tsv", STRING_LABELS),
        ("savetxt.csv", INTEGER_LABELS),
    ] {
        let batch = read_all(&get_fixture_path(name), LabelSource::SameFile).unwrap();
        assert_eq!(batch.values, FEATURE_VALUES, "{name}");
        assert_eq!(batch.labels, labels, "{name}");
        assert_eq!(batch.ids, ["0", "1", "2"], "{name}");
    }
}

#[test]
fn features_are_read_without_labels() {
    for name in ["f32.npy", "f64_big_fortran.npy", "f16_pooled.npy", "pickled.npz", "pandas.csv"] {
        assert_eq!(
            read_all(&get_fixture_path(name), LabelSource::Ignored).unwrap().values,
            FEATURE_VALUES,
            "{name}"
        );
    }
}

#[test]
fn vector_is_read_as_one_sample() {
    let mut file =
        SampleFile::open(&get_fixture_path("i16_one_sample.npy"), LabelSource::Ignored).unwrap();
    assert_eq!((file.row_count(), file.channels()), (Some(1), Some(3)));
    assert_eq!(file.read_batch(usize::MAX).unwrap().unwrap().values, [-300.0, 0.0, 7.0]);
    assert!(file.read_batch(usize::MAX).unwrap().is_none());
}

#[test]
fn format_is_detected_from_extension() {
    assert!(is_sample_file(Path::new("a/B.NPZ")) && is_sample_file(Path::new("b.Tsv")));
    assert!(!is_sample_file(Path::new("csv")) && !is_sample_file(Path::new("a.png")));
    assert_error!(read_features("x.xlsx", ""), UnsupportedFormat);
    assert_error!(read_all(&get_fixture_path("absent.npy"), LabelSource::Ignored), Read(_));
    for name in ["x.npy", "x.npz", "x.safetensors"] {
        assert_error!(read_features(name, "some text, and no array"), Malformed { .. });
    }
}

#[test]
fn missing_and_pickled_arrays_are_reported() {
    let read_labeled = |name: &str| read_all(&get_fixture_path(name), LabelSource::SameFile);
    assert_error!(read_labeled("f32.npy"), LabelFileRequired, "--labels");
    assert_error!(read_labeled("unnamed.npz"), MissingArray { .. }, r#""arr_0", "arr_1""#);
    assert_error!(read_labeled("pickled.npz"), Pickled { .. }, ".astype(str)");
}

#[test]
fn unsupported_shapes_and_dtypes_are_rejected() {
    assert_error!(read_npy("'|u1'", "(1, 2, 2)", &[0; 4]), FeatureShape { .. }, "[1, 2, 2]");
    assert_error!(read_npy("'|u1'", "(3, 0)", &[]), FeatureShape { .. });
    assert_error!(read_npy("'|u1'", "(0, 3)", &[]), NoRows);
    for descr in ["'<c8'", "'<U2'", "'<U0'", "'<M8[ns]'", "[('a', '<f8')]"] {
        assert_error!(read_npy(descr, "(1, 1)", &[0; 8]), UnsupportedDtype { .. });
    }
}

#[test]
fn values_outside_f32_range_are_rejected() {
    assert_error!(read_f64_matrix([1.0, 2.0, 3.0, f64::NAN]), NotFinite { .. }, "[1, 1]");
    assert_error!(read_f64_matrix([1.0, 1e39, 3.0, 4.0]), Overflow { .. }, "[0, 1]", "1e39");
    assert_error!(read_f64_matrix([1.0, 2.0, 0.0, 1e-60]), Underflow { .. }, "1e-60");
    assert_eq!(read_f64_matrix([1.0, 1e-60, 0.0, 0.0]).unwrap().values, [1.0, 0.0, 0.0, 0.0]);
    let floats = [1.0, 2.0, f32::INFINITY].map(f32::to_le_bytes);
    let infinite = read_npy("'<f4'", "(3, 1)", floats.as_flattened());
    assert_error!(infinite, NotFinite { .. }, "features[2, 0]", "inf");
}

#[test]
fn headers_are_validated() {
    assert_error!(read_npy("'<f4'", "(1000000000, 4)", &[0; 16]), SizeMismatch { .. });
    assert_error!(read_npy("'<f4'", "(1, 4)", &[0; 32]), SizeMismatch { .. }, "16", "32");
    assert_error!(read_npy("'|u1'", "(1, 8193)", &[0; 8193]), LimitExceeded { .. }, "8192");
    assert!(read_npy("'|u1'", "(1, 8192)", &[0; 8192]).is_ok());
    let nested_shape = format!("{}1,{}", "(".repeat(4000), ")".repeat(4000));
    for shape in
        ["(0, 4294967296, 4294967296)", "(0xffffffffff, 0xffffffffff)", nested_shape.as_str()]
    {
        assert_error!(read_npy("'<f4'", shape, &[]), Malformed { .. });
    }
    let oversized_header = b"\x93NUMPY\x02\x00\xff\xff\xff\xff";
    assert_error!(read_features("x.npy", oversized_header), LimitExceeded { .. });
    assert_error!(read_features("x.safetensors", [0xff_u8; 16]), Malformed { .. });
}

#[test]
fn truncated_and_corrupt_files_are_rejected() {
    let tensors = fs::read(get_fixture_path("f32.safetensors")).unwrap();
    let truncated = read_features("x.safetensors", &tensors[..tensors.len() - 1]);
    assert_error!(truncated, SizeMismatch { .. });

    let mut archive = fs::read(get_fixture_path("stored.npz")).unwrap();
    let offset = archive.windows(4).position(|bytes| bytes == 4.5f32.to_le_bytes()).unwrap();
    archive[offset] ^= 1;
    assert_error!(read_features("x.npz", archive), Malformed { .. }, "checksum");
}
