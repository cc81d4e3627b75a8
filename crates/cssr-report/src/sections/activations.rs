//! The heat map of channel activations, with its labels.

use crate::context::{Context, MAX_VISIBLE_CLASSES};
use crate::error::Error;
use crate::format::format_count;
use crate::heat_map::{draw_heat_map, draw_legend};
use crate::html::{concat_map, render_section};
use crate::thumbnail::render_pixelated_image;

pub(crate) fn render_activations(
    context: &Context<'_>,
    rows: &[Vec<f32>],
) -> Result<String, Error> {
    let class_count = context.class_count();
    let channel_count = rows.first().map_or(0, Vec::len);
    let image = draw_heat_map(rows, class_count)?;
    let heat_map = render_pixelated_image(&image, "Mean activation of each channel per class")?;
    let legend = render_pixelated_image(&draw_legend(), "to")?;

    let render_label =
        |class: usize| format!("<span>{}</span>", context.render_class_name(Some(class)));
    let (css_class, labels) = if class_count <= MAX_VISIBLE_CLASSES {
        ("all-labels", concat_map(0..class_count, render_label))
    } else {
        ("end-labels", concat_map([0, class_count - 1], render_label))
    };
    let is_downsampled =
        image.height() as usize != class_count || image.width() as usize != channel_count;
    let note =
        if is_downsampled { " Each pixel is the maximum of the cells it covers." } else { "" };
    let shape = format!("{} × {}", format_count(class_count), format_count(channel_count));
    let figure = format!(
        "<figure><div class=\"heat-map\"><div class=\"{css_class}\">{labels}</div>\
         <div>{heat_map}</div></div>\
         <figcaption>Low {legend} the channel’s maximum. \
         Classes × channels: {shape}.{note}</figcaption></figure>"
    );
    let description = "Rows are classes and columns are channels, grouped by the class of their \
                       maximum activation. A block-diagonal pattern means that the channels are \
                       class-specific.";
    Ok(render_section("activations", "Channel activations", description, &figure))
}
