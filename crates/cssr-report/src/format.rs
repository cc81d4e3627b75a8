//! Text formatting of values and labels.

/// Formats `fraction` as a percentage, or as a dash if it is not finite.
pub(crate) fn format_percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{:.1}%", 100.0 * fraction) } else { "–".to_owned() }
}

/// Formats `score` compactly, in scientific notation if its magnitude is extreme.
pub(crate) fn format_score(score: f64) -> String {
    if score == 0.0 || (0.01..1e5).contains(&score.abs()) {
        format!("{score:.4}")
    } else {
        format!("{score:.3e}")
    }
}

/// Formats `count` with thousands separators.
pub(crate) fn format_count(count: usize) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", format_count(count / 1000), count % 1000)
    }
}

/// Converts the first character of `label` to upper case.
pub(crate) fn capitalize_label(label: &str) -> String {
    let mut characters = label.chars();
    let first = characters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(characters).collect()
}
