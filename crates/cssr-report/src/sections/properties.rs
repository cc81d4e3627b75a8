//! The key-value pairs under the title.

use crate::context::Context;
use crate::format::format_count;
use crate::html::{Escaped, concat_map};

pub(crate) fn render_properties(context: &Context<'_>, properties: &[(String, String)]) -> String {
    let unknown_count = context.count_samples_with_label(None);
    let known_count = context.evaluation.samples().len() - unknown_count;
    let counts = [
        ("Known classes", context.class_count()),
        ("Known samples", known_count),
        ("Unknown samples", unknown_count),
    ];
    let counts = concat_map(counts, |(key, count)| render_property(key, &format_count(count)));
    let properties = concat_map(properties, |(key, value)| render_property(key, value));
    format!("<dl class=\"properties\">\n{counts}{properties}</dl>\n")
}

fn render_property(key: &str, value: &str) -> String {
    format!("<dt>{}</dt><dd>{}</dd>\n", Escaped(key), Escaped(value))
}
