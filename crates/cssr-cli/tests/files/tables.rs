//! CSV files of features.

use std::path::Path;

use cssr_cli::files::{Batch, ColumnOptions, FileError, LabelSource, MAX_LINE_BYTES, SampleFile};

use crate::support::{assert_error, read_all, with_temp_file};

fn read_labeled(text: impl AsRef<[u8]>) -> Result<Batch, FileError> {
    with_temp_file("x.csv", text, |path| read_all(path, LabelSource::SameFile))
}

fn read_unlabeled(text: &str) -> Result<Batch, FileError> {
    with_temp_file("x.csv", text, |path| read_all(path, LabelSource::Ignored))
}

#[test]
fn all_dialects_yield_the_same_samples() {
    for text in [
        "label,a,b\ncat,1.5,-2\ndog,0.25,4\n",
        "\u{feff}label,a,b\r\ncat,1.5,-2\r\ndog,0.25,4",
        "label,a,b\rcat,1.5,-2\rdog,0.25,4\r",
        "label;a;b\ncat;1,5;-2\ndog;0,25;4\n",
        "label;a;b\ncat;1.5;-2\ndog;0.25;4\n",
        "a\tb\tLABEL\n1,5\t-2\tcat\n0,25\t4\tdog\n",
        "sep=;\r\nlabel;a;b\r\ncat;1,5;-2\r\ndog;0,25;4\r\n",
        "label,a,b\ncat,\"1,5\",-2\ndog,\"0,25\",4\n",
        "\"\",\"label\",\"V1\",\"V2\"\n\"0\",\"cat\",1.5,-2\n\"1\",\"dog\",0.25,4\n",
        " Label\u{a0}, a , b\n cat ,\u{a0}1.5, -2 \n \"dog\", 0.25, \"4\"\n",
        "Run 7,,\n# Source: here\n,,\nDetails,Values,\nlabel,a,b\ncat,1.5,-2\ndog,0.25,4\n",
        "Unnamed: 0,index,label,0,1\n0,5,cat,1.5,-2\n1,6,dog,0.25,4\n",
        "a,b,label,\n1.5,-2,cat,0\n0.25,4,dog,1\n",
        "label,a,,b,,\n\ncat,1.5,,-2,,\n   \n,,,,,\ndog,0.25,,4\n,,,,,\n",
        "label,a,b\ncat,1.5,-2\n\u{feff}label,a,b\ndog,0.25,4\n",
        "label,a,b\ncat,1.5E+00,\u{2212}2\ndog,2.5e-1,+4\n",
    ] {
        for result in [read_labeled(text), read_unlabeled(text)] {
            let batch = result.unwrap_or_else(|error| panic!("{text:?}: {error}"));
            assert_eq!(batch.values, [1.5, -2.0, 0.25, 4.0], "{text:?}");
            assert_eq!(batch.ids, ["0", "1"], "{text:?}");
        }
        assert_eq!(read_labeled(text).unwrap().labels, ["cat", "dog"], "{text:?}");
    }
}

#[test]
fn header_is_detected_without_label_column() {
    for text in [
        "1.5,-2\n0.25,4\n",
        "1,5;-2\n0,25;4\n",
        "0,1\n1.5,-2.0\n0.25,4.0\n",
        ",0,1\n0,1.5,-2\n1,0.25,4\n,0,1\n",
        ",a,b\n0,1.5,-2\n1,0.25,4\n",
        "My run\n1.5,-2\n0.25,4\n",
        "My run,\na,b\n1.5,-2\n0.25,4\n",
        "a,label,b\n1.5,,-2\n0.25,,4\n",
    ] {
        assert_eq!(read_unlabeled(text).unwrap().values, [1.5, -2.0, 0.25, 4.0], "{text:?}");
    }
    assert_eq!(read_unlabeled("0.0,1.0\n").unwrap().values, [0.0, 1.0]);
    assert_eq!(read_unlabeled("a,b\n0,1\n").unwrap().values, [0.0, 1.0]);
    assert_error!(read_unlabeled("0,1\n5,6\n"), AmbiguousHeader, "line 1");
    assert_error!(read_unlabeled("1,2,3,4,5,6\n9,9,9,9,9,9\n"), AmbiguousHeader, "line 1");
    assert_error!(
        read_unlabeled("0,1,2,3,4,5\n.5,1,1,1,1,1\n0,1,2,3,4,5\n"),
        AmbiguousRow,
        "line 3"
    );
    assert_error!(read_unlabeled("NA,NA\n5,6\n"), NotANumber { .. }, "line 1, column 1");
    assert_error!(read_unlabeled("a,b\n1,5,6\n"), CellCountMismatch { expected: 2, actual: 3 });
}

#[test]
fn rows_beyond_the_lookahead_are_parsed() {
    let rows: String =
        (0..5000).map(|row| [row.to_string(), ";0,5;c\r\n".into()].concat()).collect();
    let batch = read_labeled(format!("a;b;label\r\n{rows}")).unwrap();
    assert_eq!(batch.values[9998..], [4999.0, 0.5]);
    let invalid = read_labeled(format!("a;b;label\r\n{rows}\r\n1;x;c\r\n"));
    assert_error!(invalid, NotANumber { .. }, "line 5003, column \"b\"");
}

#[test]
fn id_column_provides_sample_ids() {
    let batch = read_unlabeled("Name,a,PATH\nx,1,\"a,b.png\"\ny,2,007\n").unwrap();
    assert_eq!(batch.values, [1.0, 2.0]);
    assert_eq!(batch.ids, ["a,b.png", "007"]);
}

#[test]
fn columns_are_reordered_by_name() {
    let read_reordered = |path: &Path, names: [&str; 3]| {
        let feature_columns = &names.map(String::from);
        let options = ColumnOptions { feature_columns, ..ColumnOptions::default() };
        let mut file = SampleFile::open_with_options(path, LabelSource::Ignored, options).unwrap();
        (
            file.describe_columns().features.unwrap().concat(),
            file.read_batch(9).unwrap().unwrap().values,
        )
    };
    with_temp_file("x.csv", "c,label,A,b\n3,cat,1,2\n", |path| {
        assert_eq!(read_reordered(path, ["a", "b", "c"]), ("Abc".to_owned(), vec![1.0, 2.0, 3.0]));
        assert_eq!(read_reordered(path, ["d", "e", "f"]), ("cAb".to_owned(), vec![3.0, 1.0, 2.0]));
    });
}

#[test]
fn ambiguous_numbers_are_rejected() {
    let mixed = read_labeled("label;a;b\ncat;1.234;1,5\n");
    assert_error!(mixed, MixedDecimalSeparators { .. }, "line 2, column \"b\"", "1.234", "1,5");
    for text in [
        "label,a\ncat,\"1,234.5\"\n",
        "label;a\ncat;1.234,5\n",
        "label;a\ncat;1\u{a0}234,5\n",
        "label,a\ncat,\"1,234\"\ndog,17\n",
        "label;a\ncat;1.234\ndog;17\n",
    ] {
        assert_error!(read_labeled(text), ThousandsSeparator { .. }, "line 2, column \"a\"", "234");
    }
    assert_eq!(read_labeled("label;a\ncat;1.125\ndog;0.125\n").unwrap().values, [1.125, 0.125]);
    assert_eq!(read_labeled("label;a\ncat;1,125\n").unwrap().values, [1.125]);
}

#[test]
fn row_errors_report_the_line_number() {
    for line_ending in ["\n", "\r\n", "\r"] {
        let read_with_row =
            |row: &str| read_labeled(["label,a,b", "cat,1,2", "", row, ""].join(line_ending));
        assert_error!(
            read_with_row("dog,1"),
            CellCountMismatch { expected: 3, actual: 2 },
            "line 4"
        );
        assert_error!(
            read_with_row("dog,1,2,5"),
            CellCountMismatch { expected: 3, actual: 4 },
            "line 4"
        );
        assert_error!(read_with_row("dog,1,"), EmptyCell, "line 4, column \"b\"");
        assert_error!(read_with_row("dog,about 1,2"), NotANumber { .. }, "line 4", "about 1");
        assert_error!(read_with_row("dog,NaN,2"), NotFinite { .. }, "line 4, column \"a\"");
        assert_error!(read_with_row("dog,1,1e39"), Overflow { .. }, "line 4");
        assert_error!(read_with_row("dog,0,1e-60"), Underflow { .. }, "line 4");
        assert_error!(read_with_row(" ,1,2"), EmptyLabel, "line 4");
        assert_error!(read_with_row("NA,1,2"), MissingLabel { .. }, "line 4", "NA");
        assert_error!(read_with_row("\"dog,1,2"), UnterminatedQuote, "line 4");
        assert_error!(read_with_row("Total,1,2"), TotalRow, "line 4");
    }
    assert_error!(read_labeled(b"label,a\ncaf\xe9,1\n"), NotUtf8, "line 2", "UTF-8");
    assert_error!(read_labeled("label,a,,b\ncat,1,2,3\n"), UnnamedColumn { .. }, "column 3");
}

#[test]
fn invalid_tables_are_rejected() {
    for text in ["", "\n,,\n", "label,a\n", "label,a\nlabel,a\n"] {
        assert_error!(read_labeled(text), NoRows);
    }
    assert_error!(read_labeled("kind,a\ncat,1\n"), MissingLabelColumn { .. }, "\"kind\"");
    assert_error!(read_labeled("label,a,Label\ncat,1,dog\n"), DuplicateColumn { .. });
    assert_error!(read_labeled("id,label\n1,cat\n"), NoFeatures { .. });
    assert_error!(read_unlabeled(&"1,".repeat(8193)), LimitExceeded { actual: 8193, .. });
    let oversized_row = format!("label,a\n{}", "x".repeat(MAX_LINE_BYTES + 1));
    assert_error!(read_labeled(oversized_row), LineTooLong, "line 2");
}

#[test]
fn unnamed_index_provides_sample_ids() {
    assert_eq!(read_unlabeled(",0,1\nx.jpg,1.5,2\ny.jpg,3,4\n").unwrap().ids, ["x.jpg", "y.jpg"]);
}

#[test]
fn numeric_headers_and_id_columns_are_not_features() {
    for text in [
        "1,2,3,4,5,6\n9.0,9,9,9,9,9\n",
        "5,4,3,2,1,0\n9.0,9,9,9,9,9\n",
        "...1,sample_id,a,b,c,d,e,f\n1,7,9,9,9,9,9,9\n",
    ] {
        assert_eq!(read_unlabeled(text).unwrap().values, [9.0; 6], "{text:?}");
    }
}
