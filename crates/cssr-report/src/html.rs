//! HTML element builders. Their arguments are markup, so user text must be wrapped in [`Escaped`].

use std::fmt::{self, Display, Write};

const STYLE_SHEET: &str = include_str!("style.css");
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; \
                                       img-src data:; base-uri 'none'; form-action 'none'";

/// Displays text HTML-escaped, for element content or a quoted attribute.
pub(crate) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => formatter.write_str("&amp;"),
            '<' => formatter.write_str("&lt;"),
            '>' => formatter.write_str("&gt;"),
            '"' => formatter.write_str("&quot;"),
            '\'' => formatter.write_str("&#39;"),
            // HTML allows no other control character, not even as a character reference.
            _ if character.is_control() && !character.is_ascii_whitespace() => {
                formatter.write_char(char::REPLACEMENT_CHARACTER)
            }
            _ => formatter.write_char(character),
        })
    }
}

pub(crate) fn render_page(title: Escaped<'_>, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{STYLE_SHEET}</style>
</head>
<body>
<main>
<h1>{title}</h1>
{body}</main>
</body>
</html>
"#
    )
}

pub(crate) fn render_section(id: &str, heading: &str, description: &str, body: &str) -> String {
    format!("<section id=\"{id}\">\n<h2>{heading}</h2>\n<p>{description}</p>\n{body}\n</section>\n")
}

/// A table that scrolls horizontally if it is wider than the viewport.
pub(crate) fn render_table(
    columns: impl IntoIterator<Item = impl Display>,
    rows: impl IntoIterator<Item = String>,
) -> String {
    let header =
        concat_map(columns, |column| format!("<th scope=\"col\"><span>{column}</span></th>"));
    let body: String = rows.into_iter().collect();
    format!(
        "<div class=\"scroll\" tabindex=\"0\"><table>\n\
         <thead><tr>{header}</tr></thead>\n<tbody>\n{body}</tbody></table></div>"
    )
}

pub(crate) fn render_row(heading: impl Display, cells: impl IntoIterator<Item = String>) -> String {
    let cells: String = cells.into_iter().collect();
    format!("<tr><th scope=\"row\">{heading}</th>{cells}</tr>\n")
}

pub(crate) fn render_cell(content: impl Display) -> String {
    format!("<td>{content}</td>")
}

/// A cell whose background `css_class` shades in proportion to `fraction`.
pub(crate) fn render_shaded_cell(css_class: &str, fraction: f64, content: impl Display) -> String {
    format!("<td class=\"{css_class}\" style=\"--fraction:{fraction:.3}\">{content}</td>")
}

/// Concatenates the markup of each item.
pub(crate) fn concat_map<T>(
    items: impl IntoIterator<Item = T>,
    render_item: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(render_item).collect()
}
