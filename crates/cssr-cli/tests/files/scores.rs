//! Score tables.

use cssr_cli::files::{FileError, ScoreTable, read_scores};

use crate::support::{assert_error, with_temp_file};

fn parse_scores(text: &str) -> Result<ScoreTable, FileError> {
    with_temp_file("scores.csv", text, read_scores)
}

#[test]
fn classes_are_matched_by_name() {
    let expected = ScoreTable {
        labels: vec![Some(0), None, Some(1), None],
        predicted: vec![0, 1, 0, 1],
        scores: vec![0.1, -2.0, 1e-300, 4.0],
        class_names: vec!["7".into(), "cat".into()],
    };
    for text in [
        "label,predicted,score\n7,7,0.1\n-1,cat,-2\ncat,7,1e-300\nunknown,cat,4\n",
        ";Score;note;PREDICTED;Label\n0;0,1;x;7;7,0\n1;-2;;cat;-1,0\n2;1e-300;;7.0;cat\n\
         3;4;y;cat;Unknown\n",
    ] {
        assert_eq!(parse_scores(text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn invalid_tables_are_rejected() {
    let parse_row = |row: &str| parse_scores(&format!("label,predicted,score\n{row}\n"));
    for row in ["1,-1,0.5", "1,UNKNOWN,0.5", "1,,0.5"] {
        assert_error!(parse_row(row), PredictedUnknown { .. }, "line 2", "nearest known");
    }
    assert_error!(parse_row(",1,0.5"), EmptyLabel, "column \"label\"");
    assert_error!(parse_row("1,1,nan"), NotFinite { .. }, "column \"score\"");
    assert_error!(parse_row(""), NoRows);
    assert_error!(parse_scores("label,score\n1,2\n"), MissingColumn { .. }, "predicted");
}
