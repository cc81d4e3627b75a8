use std::assert_matches;

use cssr_report::Report;

use crate::support::*;

/// Renders every optional section, with `text` as every text argument.
fn render_full_page(text: &str, class_count: usize) -> String {
    let evaluation = create_small_evaluation();
    Report::new(text, &vec![text.to_owned(); class_count], &evaluation, THRESHOLD)
        .with_property(text, text)
        .with_comparison(text, evaluation.metrics())
        .with_activations(&vec![vec![1.0, 2.0]; class_count])
        .with_thumbnails(|_| Some(create_thumbnail(8, 8, text)))
        .render()
        .unwrap()
}

#[test]
fn user_text_is_escaped_everywhere() {
    for class_count in [2, 40] {
        let escaped = "&lt;script&gt;&quot;a&quot; &amp; &#39;b&#39;\u{fffd}";
        let expected = render_full_page("PLACEHOLDER", class_count).replace("PLACEHOLDER", escaped);
        assert_eq!(render_full_page("<script>\"a\" & 'b'\0", class_count), expected);
    }
}

#[test]
fn page_is_self_contained() {
    let html = render_full_page("Test", 2);
    assert!(html.contains("\"Content-Security-Policy\" content=\"default-src 'none';"));
    for forbidden in ["://", "href=", "url(", "@import", "<script", "<link"] {
        assert!(!html.contains(forbidden), "found {forbidden}");
    }
    let sources = extract_between(&html, " src=\"", "\"");
    assert_eq!(sources.len(), 5, "a heat map, its legend and three thumbnails");
    assert!(sources.iter().all(|source| source.starts_with("data:image/")));
}

#[test]
fn optional_sections_appear_only_when_configured() {
    let minimal = render_minimal_page(2, &create_small_evaluation(), THRESHOLD);
    let full = render_full_page("Test", 2);
    for id in ["id=\"comparison\"", "id=\"activations\""] {
        assert!(full.contains(id) && !minimal.contains(id), "{id}");
    }
}

#[test]
fn page_size_is_bounded_for_million_samples_and_thousand_classes() {
    let evaluation = create_evaluation((0..1_000_000_usize).map(|i| {
        let predicted = if i % 7 < 6 { i % 1000 } else { i % 997 };
        ((i < 700_000).then_some(i % 1000), predicted, generate_noise(i))
    }));
    let activations: Vec<Vec<f32>> = (0..1000)
        .map(|class| {
            (0..2048).map(|channel| generate_noise(2048 * class + channel) as f32).collect()
        })
        .collect();
    let html = Report::new("Large", &create_class_names(1000), &evaluation, THRESHOLD)
        .with_activations(&activations)
        .with_thumbnails(|_| Some(create_thumbnail(160, 160, "noise")))
        .render()
        .unwrap();

    assert!(html.len() < 2_000_000, "{} bytes", html.len());
    assert!(html.contains("<dd>700,000</dd>"));
    assert_eq!(decode_images(extract_section(&html, "activations"))[0].dimensions(), (512, 256));
    assert_eq!(decode_images(extract_section(&html, "mispredictions")).len(), 36);
    let point_counts: Vec<usize> = extract_polylines(&html, "curve").iter().map(Vec::len).collect();
    assert_matches!(point_counts.as_slice(), [100..=402, 100..=402]);
}
