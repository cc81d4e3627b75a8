use cssr_report::Report;

use crate::support::*;

#[test]
fn extreme_scores_and_thresholds_produce_finite_coordinates() {
    let score_pairs =
        [(0.0, 0.0), (3.0, 3.0), (f64::MAX, f64::MIN), (f64::MAX, f64::MAX), (5e-324, 0.0)];
    for (known_score, unknown_score) in score_pairs {
        for threshold in [known_score, f64::NEG_INFINITY, f64::INFINITY] {
            let html = render_minimal_page(
                1,
                &create_evaluation([(Some(0), 0, known_score), (None, 0, unknown_score)]),
                threshold,
            );
            let charts = extract_between(&html, "<svg", "</svg>");
            assert_eq!(charts.len(), 3);
            for chart in charts {
                assert!(!chart.contains("NaN") && !chart.contains("inf"), "{chart}");
            }
        }
    }
}

#[test]
fn outlier_does_not_extend_histogram_axis() {
    let inliers = (0..200_usize).map(|i| ((i < 100).then_some(0), 0, generate_noise(i)));
    let html =
        render_minimal_page(1, &create_evaluation(inliers.chain([(None, 0, -1e9)])), THRESHOLD);
    let scores = extract_section(&html, "scores");
    assert!(scores.contains("Outliers counted in the end bins: 1."));
    assert!(scores.contains(">0.4</text>"));
}

#[test]
fn distant_threshold_is_marked_out_of_range() {
    assert!(render_minimal_page(2, &create_small_evaluation(), 100.0).contains("out of range"));
    assert!(!render_minimal_page(2, &create_small_evaluation(), 1.0).contains("out of range"));
}

#[test]
fn downsampling_preserves_corner_of_perfect_curve() {
    let samples = (0..10_000_usize).map(|i| ((i >= 5000).then_some(0), 0, i as f64));
    let html = render_minimal_page(1, &create_evaluation(samples), 5000.0);
    let roc = extract_polylines(&html, "curve").remove(0);
    let chance = extract_polylines(&html, "chance").remove(0);
    let (left, _) = chance[0].split_once(',').unwrap();
    let (_, top) = chance[1].split_once(',').unwrap();
    assert_eq!([roc[0], roc[roc.len() - 1]], [chance[0], chance[1]]);
    assert!(roc.contains(&format!("{left},{top}").as_str()));
    assert!(html.contains(&format!("cx=\"{left}\" cy=\"{top}\"")), "the marker is at (0, 1)");
}

#[test]
fn channels_are_grouped_by_argmax_class() {
    let activations = [vec![0.0, 5.0, -2.0, 0.1], vec![3.0, 0.0, 1.0, 0.0]];
    let html = Report::new("Test", &create_class_names(2), &create_small_evaluation(), THRESHOLD)
        .with_activations(&activations)
        .render()
        .unwrap();
    let images = decode_images(extract_section(&html, "activations"));
    let heat_map = &images[0];
    let legend = &images[1];
    let max_color = legend.pixels().next_back().unwrap();
    let is_max: Vec<bool> = heat_map.pixels().map(|pixel| pixel == max_color).collect();
    assert_eq!(is_max, [true, true, false, false, false, false, true, true]);
}
