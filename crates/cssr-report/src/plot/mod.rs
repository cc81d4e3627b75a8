//! Charts as inline SVG. Their colours come from the style sheet and follow its colour scheme.

mod axis;

pub(crate) use axis::Axis;

use crate::html::concat_map;

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 44.0;

/// A chart with two axes. Marks take data coordinates and a CSS class.
pub(crate) struct Plot {
    x_axis: Axis,
    y_axis: Axis,
    marks: String,
}

impl Plot {
    pub fn new(x_axis: Axis, y_axis: Axis) -> Self {
        Self { x_axis, y_axis, marks: String::new() }
    }

    pub fn with_line(
        mut self,
        css_class: &str,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = concat_map(points, |(x, y)| {
            format!("{:.1},{:.1} ", self.project_x(x), self.project_y(y))
        });
        self.marks += &format!(r#"<polyline class="{css_class}" points="{}"/>"#, points.trim_end());
        self
    }

    /// Adds a vertical line over the full height.
    pub fn with_vertical_line(self, css_class: &str, x: f64) -> Self {
        let endpoints = [(x, self.y_axis.min), (x, self.y_axis.max)];
        self.with_line(css_class, endpoints)
    }

    pub fn with_marker(mut self, x: f64, y: f64) -> Self {
        let x = self.project_x(x);
        let y = self.project_y(y);
        self.marks += &format!(r#"<circle class="marker" cx="{x:.1}" cy="{y:.1}" r="4.5"/>"#);
        self
    }

    /// Renders the chart with its grid, ticks and labels. Screen readers announce `aria_label`.
    pub fn render_figure(&self, aria_label: &str, caption: &str) -> String {
        let x_ticks = concat_map(self.x_axis.compute_ticks(), |(value, label)| {
            let x = self.project_x(value);
            format!(
                "<path class=\"grid\" d=\"M{x:.1} {TOP}V{BOTTOM}v4\"/>\
                 <text x=\"{x:.1}\" y=\"{BOTTOM}\" dy=\"18\">{label}</text>"
            )
        });
        let y_ticks = concat_map(self.y_axis.compute_ticks(), |(value, label)| {
            let y = self.project_y(value);
            format!(
                "<path class=\"grid\" d=\"M{RIGHT} {y:.1}H{LEFT}h-4\"/>\
                 <text class=\"y-tick\" x=\"{LEFT}\" y=\"{y:.1}\" dx=\"-8\" dy=\"4\">{label}</text>"
            )
        });
        let center_x = (LEFT + RIGHT) / 2.0;
        let center_y = (TOP + BOTTOM) / 2.0;
        let x_label = self.x_axis.label;
        let y_label = self.y_axis.label;
        let marks = &self.marks;
        format!(
            r#"<figure><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{aria_label}">
{x_ticks}{y_ticks}
<path class="axis" d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"/>
<text x="{center_x}" y="{HEIGHT}" dy="-6">{x_label}</text>
<text transform="translate(13 {center_y}) rotate(-90)">{y_label}</text>
{marks}
</svg><figcaption>{caption}</figcaption></figure>"#
        )
    }

    /// Converts a data coordinate to an SVG coordinate.
    fn project_x(&self, x: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * self.x_axis.normalize_value(x)
    }

    fn project_y(&self, y: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * self.y_axis.normalize_value(y)
    }
}
