use cssr_metrics::{Metric, Metrics};
use cssr_report::Report;

use crate::support::*;

#[test]
fn every_metric_has_a_card_with_a_description() {
    let html = render_minimal_page(2, &create_small_evaluation(), THRESHOLD);
    let descriptions = extract_between(extract_section(&html, "metrics"), "</b>", "</dd>");
    assert_eq!(descriptions.len(), Metric::ALL.len());
    assert!(!descriptions.contains(&""), "{descriptions:?}");
}

#[test]
fn operating_point_uses_model_threshold() {
    let html = render_minimal_page(2, &create_small_evaluation(), THRESHOLD);
    assert_eq!(extract_between(extract_section(&html, "metrics"), "<b>", "</b>")[0], "87.5%");
    assert_eq!(
        extract_between(extract_section(&html, "threshold"), "<b>", "</b>"),
        ["75.0%", "50.0%", "52.2%", "50.0%"]
    );
}

#[test]
fn comparison_emphasizes_maximum_and_renders_nan_as_dash() {
    let evaluation = create_small_evaluation();
    let baseline = Metrics { auroc: 0.99, auin: f64::NAN, ..evaluation.metrics() };
    let html = Report::new("Test", &create_class_names(2), &evaluation, THRESHOLD)
        .with_comparison("Gram", baseline)
        .render()
        .unwrap();
    assert!(html.contains("This model</th><td>87.5%</td>"));
    assert!(html.contains("Gram</th><td><b>99.0%</b></td><td>–</td>"));
}

#[test]
fn confusion_matrix_has_unknown_row_and_column() {
    let html = render_minimal_page(2, &create_small_evaluation(), THRESHOLD);
    assert_eq!(
        extract_table_rows(extract_section(&html, "confusion")),
        ["c0 1 · ·", "c1 1 1 1", "unknown · 1 1"]
    );
}

#[test]
fn large_class_count_lists_most_frequent_confusions() {
    let evaluation =
        create_evaluation([(Some(3), 3, 0.9), (Some(3), 4, 0.9), (None, 35, 0.9), (None, 35, 0.8)]);
    let html = render_minimal_page(40, &evaluation, THRESHOLD);
    assert_eq!(
        extract_table_rows(extract_section(&html, "confusion")),
        ["unknown c35 2 100.0%", "c3 c4 1 50.0%"]
    );
}

#[test]
fn acceptance_table_sorts_by_rate_with_empty_classes_last() {
    let html = render_minimal_page(3, &create_small_evaluation(), THRESHOLD);
    let expected = ["c1 3 66.7% 33.3% 1", "c0 1 100.0% 100.0% 0", "c2 0 – – 0"];
    assert_eq!(extract_table_rows(extract_section(&html, "acceptance")), expected);
}

#[test]
fn acceptance_table_is_truncated() {
    let html = render_minimal_page(5000, &create_small_evaluation(), THRESHOLD);
    assert_eq!(extract_table_rows(extract_section(&html, "acceptance")).len(), 1000);
    assert!(html.contains("The next 970 of 5,000 classes"));
}
