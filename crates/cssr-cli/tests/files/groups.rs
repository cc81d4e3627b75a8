//! Group ids in arrays, columns and separate files.

use std::path::Path;

use cssr_cli::files::{
    Batch, ColumnOptions, FileError, GroupRow, GroupSource, LabelSource, read_group_table,
};

use crate::support::{
    STRING_LABELS, assert_error, encode_npy, get_fixture_path, read_all_with_groups, with_temp_file,
};

fn create_options(source: GroupSource<'_>) -> ColumnOptions<'_> {
    ColumnOptions { group_source: source, ..ColumnOptions::default() }
}

fn read_csv(text: &str, options: ColumnOptions<'_>) -> Result<Batch, FileError> {
    with_temp_file("x.csv", text, |path| read_all_with_groups(path, LabelSource::Ignored, options))
}

fn read_fixture_groups(name: &str, source: GroupSource<'_>) -> Result<Vec<String>, FileError> {
    let path = get_fixture_path(name);
    Ok(read_all_with_groups(&path, LabelSource::Ignored, create_options(source))?.groups)
}

/// Reads `content` as the group file of three rows of features that have other groups.
fn read_group_file(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<String>, FileError> {
    with_temp_file(name, content, |path| {
        read_fixture_groups("groups.npz", GroupSource::ColumnOrFile(path))
    })
}

#[test]
fn groups_array_is_optional() {
    assert_eq!(read_fixture_groups("groups.npz", GroupSource::SameFile).unwrap(), STRING_LABELS);
    assert!(read_fixture_groups("groups.npz", GroupSource::Ignored).unwrap().is_empty());
    for name in ["stored.npz", "f32.safetensors", "f32.npy", "pandas.csv"] {
        assert!(read_fixture_groups(name, GroupSource::SameFile).unwrap().is_empty(), "{name}");
    }
}

#[test]
fn group_column_is_not_a_feature() {
    for text in ["a,Group,b\n1,7,2\n3,x,4\n", "groups,0,1\n7.0,1,2\nx,3,4\n"] {
        let batch = read_csv(text, create_options(GroupSource::SameFile)).unwrap();
        assert_eq!(batch.values, [1.0, 2.0, 3.0, 4.0], "{text:?}");
        assert_eq!(batch.groups, ["7", "x"], "{text:?}");
    }
    let batch = read_csv("a,group,b\n1,,2\n", ColumnOptions::default()).unwrap();
    assert_eq!(batch.values, [1.0, 2.0]);
    assert!(batch.groups.is_empty());
}

#[test]
fn named_column_is_read_or_skipped() {
    let reading = create_options(GroupSource::ColumnOrFile(Path::new("Subject")));
    let skipping =
        ColumnOptions { model_group_column: Some("Subject"), ..ColumnOptions::default() };
    for text in ["a,subject,group,b\n1,7,9,2\n", "subject,0,1\n7,1,2\n"] {
        let batch = read_csv(text, reading).unwrap();
        assert_eq!(batch.values, [1.0, 2.0], "{text:?}");
        assert_eq!(batch.groups, ["7"], "{text:?}");
        assert_eq!(read_csv(text, skipping).unwrap().values, [1.0, 2.0], "{text:?}");
    }
    assert_eq!(read_csv("a,b\n1,2\n", skipping).unwrap().values, [1.0, 2.0]);
    assert_error!(read_csv("a,b\n1,2\n", reading), GroupSourceNotFound { .. }, "\"Subject\"");
}

#[test]
fn feature_column_named_group_is_kept() {
    let feature_columns = ["a".to_owned(), "Group".to_owned()];
    let options = ColumnOptions { feature_columns: &feature_columns, ..ColumnOptions::default() };
    assert_eq!(read_csv("a,group,groups\n1,2,3\n", options).unwrap().values, [1.0, 2.0]);
}

#[test]
fn separate_file_replaces_groups_array() {
    for (name, content) in [
        ("g.txt", b"4\n4\n5\n".to_vec()),
        ("g.txt", b"Group\n4\n4.0\n5\n".to_vec()),
        ("g.csv", b"label,groups\na,4\nb,4\nc,5\n".to_vec()),
        ("g.npy", encode_npy("'|u1'", "(3,)", &[4, 4, 5])),
    ] {
        assert_eq!(read_group_file(name, content).unwrap(), ["4", "4", "5"], "{name}");
    }
}

#[test]
fn invalid_groups_are_rejected() {
    let options = create_options(GroupSource::SameFile);
    assert_error!(read_csv("group,a\nx,1\n,2\n", options), MissingGroup { .. }, "line 3");
    assert_error!(read_csv("group,groups,a\nx,y,1\n", options), DuplicateColumn { .. });
    assert_error!(read_group_file("g.txt", "a\nNA\nb\n"), MissingGroup { .. }, "line 2", "NA");
    assert_error!(
        read_group_file("g.txt", "a\n\nb\n"),
        GroupCountMismatch { group_count: 2, row_count: 3 }
    );

    let read_npy = |descr: &str, shape: &str, data: &[u8]| {
        read_group_file("g.npy", encode_npy(descr, shape, data))
    };
    let read_floats =
        |values: [f32; 3]| read_npy("'<f4'", "(3,)", values.map(f32::to_le_bytes).as_flattened());
    assert_error!(read_floats([1.0, f32::NAN, 3.0]), MissingGroup { .. }, "groups[1]");
    assert_error!(read_floats([1.0, 2.0, 2.5]), FractionalGroup { .. }, "groups[2]");
    assert_error!(read_npy("'|u1'", "(3, 2)", &[0; 6]), GroupShape { .. }, "[3, 2]");
    assert_error!(
        read_npy("'|u1'", "(4,)", &[0; 4]),
        GroupCountMismatch { group_count: 4, row_count: 3 }
    );
}

#[test]
fn group_table_requires_path_and_group_columns() {
    let read_table = |text: &str| with_temp_file("g.csv", text, read_group_table);
    let expected = [GroupRow { path: "cat/1.jpg".into(), group: "tom".into() }];
    for text in [
        "path,group\ncat/1.jpg,tom\n",
        "id;Groups;File\n7;tom;cat/1.jpg\n",
        "id,class,group\ncat/1.jpg,cat,tom\n",
        ",group\ncat/1.jpg,tom\n",
    ] {
        assert_eq!(read_table(text).unwrap(), expected, "{text:?}");
    }
    assert_error!(read_table("group\ntom\n"), MissingColumn { .. }, "path");
    assert_error!(read_table("path,subject\n1.jpg,tom\n"), MissingColumn { .. }, "group");
    assert_error!(read_table("path,group\n1.jpg,\n"), MissingGroup { .. }, "line 2");
}
