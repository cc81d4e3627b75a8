//! Labels in a separate file.

use cssr_cli::files::{FileError, LabelSource, normalize_name};

use crate::support::{
    INTEGER_LABELS, STRING_LABELS, assert_error, encode_npy, get_fixture_path, read_all,
    with_temp_file,
};

/// Reads `content` as the label file of three rows of features.
fn read_labels(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<String>, FileError> {
    let batch = with_temp_file(name, content, |path| {
        read_all(&get_fixture_path("f32.npy"), LabelSource::SeparateFile(path))
    })?;
    Ok(batch.labels)
}

#[test]
fn names_are_trimmed_and_converted_to_nfc() {
    assert_eq!(normalize_name("\u{a0} Cafe\u{301} 007\t"), "Caf\u{e9} 007");
}

#[test]
fn label_arrays_of_every_dtype_are_read() {
    for (name, expected) in [
        ("labels_f32.npy", INTEGER_LABELS),
        ("labels_bool.npy", ["True", "False", "True"]),
        ("labels_u64.npy", ["0", "200", "18446744073709551615"]),
        ("labels_bytes.npy", STRING_LABELS),
        ("labels_big_unicode.npy", STRING_LABELS),
    ] {
        for feature_file in ["f32.npy", "stored.npz", "german.csv"] {
            let batch = read_all(
                &get_fixture_path(feature_file),
                LabelSource::SeparateFile(&get_fixture_path(name)),
            )
            .unwrap();
            assert_eq!(batch.labels, expected, "{name} for {feature_file}");
        }
    }
}

#[test]
fn text_files_have_one_label_per_line() {
    for (name, text, expected) in [
        ("y.txt", "cat\r\ncafe\u{301}\r\n sea lion \r\n\r\n", STRING_LABELS),
        ("y", "Label\n3\n-1\n70", INTEGER_LABELS),
        ("y.txt", "tench, Tinca\na;b\n0", ["tench, Tinca", "a;b", "0"]),
        ("y.csv", "0\n1\n2\n", ["0", "1", "2"]),
        ("y.csv", "cat\n1\n2\n", ["cat", "1", "2"]),
        ("y.csv", ",label\n0,3\n1,-1\n2,70\n", INTEGER_LABELS),
        ("y.txt", "3,0\n\u{2212}1\n7.000e+01\n", INTEGER_LABELS),
        ("y.txt", "007\n1.10\n12e3\n", ["007", "1.10", "12e3"]),
        ("y.txt", "-0.0\n1,000\n07.0\n", ["0", "1,000", "07.0"]),
    ] {
        assert_eq!(read_labels(name, text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn label_count_must_match_row_count() {
    assert_error!(
        read_labels("y.txt", "a\n"),
        LabelCountMismatch { label_count: 1, row_count: 3 },
        "y.txt"
    );
    assert_error!(
        read_labels("y.txt", "a\n".repeat(9)),
        LabelCountMismatch { label_count: 9, row_count: 3 }
    );
    let two_labels = encode_npy("'|u1'", "(2,)", &[0, 1]);
    assert_error!(
        read_labels("y.npy", &two_labels),
        LabelCountMismatch { label_count: 2, row_count: 3 }
    );
    let csv_result = with_temp_file("y.npy", &two_labels, |path| {
        read_all(&get_fixture_path("pandas.csv"), LabelSource::SeparateFile(path))
    });
    assert_error!(csv_result, LabelCountMismatch { label_count: 2, row_count: 3 });
}

#[test]
fn invalid_labels_are_rejected() {
    let read_npy = |descr: &str, shape: &str, data: &[u8]| {
        read_labels("y.npy", encode_npy(descr, shape, data))
    };
    let floats = [1.0, 2.5, 3.0].map(f32::to_le_bytes);
    let fractional = read_npy("'<f4'", "(3,)", floats.as_flattened());
    assert_error!(fractional, FractionalLabel { .. }, "labels[1]", "2.5");
    let with_nan = [1.0, f32::NAN, 3.0].map(f32::to_le_bytes);
    assert_error!(read_npy("'<f4'", "(3,)", with_nan.as_flattened()), MissingLabel { .. }, "NaN");
    assert_error!(read_labels("y.txt", "a\nNone\nb\n"), MissingLabel { .. }, "line 2");
    assert_error!(read_npy("'|u1'", "(3, 2)", &[0; 6]), LabelShape { .. }, "argmax");
    assert_error!(read_npy("'|S3'", "(3,)", b"catnandog"), MissingLabel { .. }, "labels[1]");
    assert_error!(read_npy("'|S1'", "(3,)", b"ab\0"), EmptyLabel, "labels[2]");
    assert_error!(read_npy("'|S1'", "(3,)", b"a\xe9c"), NotUtf8, "labels[1]");
    assert_error!(read_npy("'|S1025'", "(3,)", &[b'a'; 3075]), LimitExceeded { .. }, "1024");
    assert_error!(read_labels("y.txt", "a".repeat(1025)), LimitExceeded { .. }, "line 1");
    assert_error!(read_labels("y.csv", "0,a\n1,b\n2,c\n"), MissingColumn { .. });
}
