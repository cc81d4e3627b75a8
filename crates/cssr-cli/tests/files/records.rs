//! JSON Lines, Parquet, list columns and text columns.

use cssr_cli::files::{Batch, FileError, LabelSource};

use crate::support::{FEATURE_VALUES, STRING_LABELS, get_fixture_path, read_all, with_temp_file};

fn read_labeled(name: &str, content: &str) -> Result<Batch, FileError> {
    with_temp_file(name, content, |path| read_all(path, LabelSource::SameFile))
}

#[test]
fn files_of_pandas_and_datasets_yield_the_same_samples() {
    for name in ["pandas.parquet", "datasets.parquet", "pandas.jsonl", "list.csv", "sklearn.npz"] {
        let batch = read_all(&get_fixture_path(name), LabelSource::SameFile).unwrap();
        assert_eq!(batch.values, FEATURE_VALUES, "{name}");
        assert_eq!(batch.labels, STRING_LABELS, "{name}");
    }
}

#[test]
fn all_forms_of_text_yield_the_same_samples() {
    for (name, content) in [
        ("x.csv", "text,label\n\"Hi, \"\"you\"\"\",a\n7,b\n"),
        ("x.csv", "\u{feff}Intent;Utterance;views\r\na;\"Hi, \"\"you\"\"\";3\r\nb; 7 ;4\r\n"),
        ("x.csv", ",sentence,class\n0,\"Hi, \"\"you\"\"\",a\n1,7,b\n,,\n"),
        ("x.tsv", "query\ty\nHi, \"you\"\ta\n7\tb\n"),
        (
            "x.jsonl",
            "{\"text\":\"Hi, \\\"you\\\"\",\"label\":\"a\"}\n{\"label\":\"b\",\"text\":7}\n",
        ),
        (
            "x.ndjson",
            "\u{feff}{\"text\":\"Hi, \\u0022you\\\"\",\"target\":\"a\",\"meta\":{\"k\":[1]}}\r\n\r\n\
             {\"text\":\"7\",\"target\":\"b\",\"extra\":null}",
        ),
    ] {
        let batch =
            read_labeled(name, content).unwrap_or_else(|error| panic!("{content}: {error}"));
        assert_eq!(batch.texts, ["Hi, \"you\"", "7"], "{content}");
        assert_eq!(batch.labels, ["a", "b"], "{content}");
    }
}

#[test]
fn invalid_records_report_their_line() {
    let first = "{\"embedding\":[1.5,2],\"label\":\"a\"}\n";
    for second in [
        "{\"embedding\":[1.5],\"label\":\"a\"}",
        "{\"embedding\":[1.5,null],\"label\":\"a\"}",
        "{\"embedding\":[1.5,2]}",
        "{\"embedding\":[1.5,2],\"label\":\"a\"",
        "[1.5,2]",
    ] {
        let message = read_labeled("x.jsonl", &format!("{first}{second}")).unwrap_err().to_string();
        assert!(message.contains("line 2"), "{second}: {message}");
    }
}

#[test]
fn metadata_columns_are_not_features() {
    for text in ["label,target,a,b,c,d\na,3,1.5,2,3,4\n", "class,views,0,1,2,3\na,31,1.5,2,3,4\n"] {
        assert_eq!(read_labeled("x.csv", text).unwrap().values, [1.5, 2.0, 3.0, 4.0], "{text}");
    }
}

#[test]
fn quoted_list_elements_are_numbers_or_reported() {
    let read_list = |list| read_labeled("x.jsonl", &format!("{{\"vector\":{list},\"y\":1}}"));
    assert_eq!(read_list(r#"["1.5", 2]"#).unwrap().values, [1.5, 2.0]);
    assert!(read_list(r#"["NA", 2]"#).unwrap_err().to_string().contains("NaN"));
}

#[test]
fn leading_quote_in_tsv_does_not_merge_rows() {
    let result = read_labeled("x.tsv", "text\tlabel\n\"a\tx\nb\ty\nc \"d\"\tx\n");
    assert!(result.unwrap_err().to_string().contains("line 2: unterminated quote"));
}
