use cssr_report::Report;

use crate::support::*;

fn render_page_with_thumbnails(width: u32, height: u32) -> String {
    Report::new("Test", &create_class_names(2), &create_small_evaluation(), THRESHOLD)
        .with_thumbnails(|_| Some(create_thumbnail(width, height, "caption")))
        .render()
        .unwrap()
}

#[test]
fn only_most_confident_mispredictions_are_loaded() {
    // Twenty samples of each kind, by ascending score: three kinds of misprediction, then two
    // kinds of correct prediction.
    let kinds: [SampleTuple; 5] =
        [(None, 0, 1.0), (Some(0), 0, -1.0), (Some(0), 1, 1.0), (Some(1), 1, 9.0), (None, 0, -9.0)];
    let evaluation = create_evaluation((0..100_usize).map(|i| {
        let (label, predicted, score) = kinds[i / 20];
        (label, predicted, score + i as f64 / 1000.0)
    }));
    let mut loaded_indices = Vec::new();
    let html = Report::new("Test", &create_class_names(2), &evaluation, THRESHOLD)
        .with_thumbnails(|index| {
            loaded_indices.push(index);
            None
        })
        .render()
        .unwrap();

    let expected: Vec<usize> = (8..20).rev().chain(20..32).chain((48..60).rev()).collect();
    assert_eq!(loaded_indices, expected);
    assert_eq!(html.matches("Showing 12 of 20.").count(), 3);
}

#[test]
fn samples_without_thumbnails_are_listed_by_index() {
    let html = render_minimal_page(2, &create_small_evaluation(), THRESHOLD);
    assert_eq!(extract_between(&html, "<span>Sample ", "<"), ["4", "3", "2"]);
    assert!(!html.contains("<img"));
}

#[test]
fn score_equal_to_threshold_is_accepted() {
    let html = render_minimal_page(
        1,
        &create_evaluation([(Some(0), 0, THRESHOLD), (None, 0, THRESHOLD)]),
        THRESHOLD,
    );
    assert_eq!(extract_between(&html, "<span>Sample ", "<"), ["1"]);
}

#[test]
fn downscaling_preserves_aspect_ratio() {
    for ((width, height), expected) in
        [((512, 256), (128, 64)), ((1, 900), (1, 128)), ((100, 80), (100, 80))]
    {
        assert_eq!(
            decode_images(&render_page_with_thumbnails(width, height))[0].dimensions(),
            expected
        );
    }
}

#[test]
fn small_thumbnails_are_lossless() {
    let html = render_page_with_thumbnails(32, 32);
    assert_eq!(decode_images(&html)[0], create_thumbnail(32, 32, "").image);
    assert!(html.contains("<img class=\"pixelated\""));
}

#[test]
fn empty_thumbnail_renders_only_its_caption() {
    let html = render_page_with_thumbnails(0, 7);
    assert!(html.contains("<span>caption</span>") && !html.contains("<img"));
}
