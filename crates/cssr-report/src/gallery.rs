//! A page of samples in titled sections: clusters, neighbours or explanations.

use crate::error::Error;
use crate::html::{Escaped, concat_map, render_page, render_section};
use crate::overlay::scale_to_unit;
use crate::thumbnail::{Thumbnail, render_thumbnail};

/// A self-contained HTML page of images or texts. All text arguments are HTML-escaped.
///
/// # Example: show which tokens a model fails to reconstruct
///
/// ```
/// let mut gallery = cssr_report::Gallery::new("Rejected queries");
/// gallery.add_tokens("Query 7", "Nearest class: refund", &["cancel", "my", "<quasar>"], &[-9.0, -5.0, -1.0]);
/// assert!(gallery.render().contains("&lt;quasar&gt;"));
/// ```
#[derive(Debug, Clone)]
pub struct Gallery {
    title: String,
    sections: Vec<String>,
}

impl Gallery {
    /// Creates an empty page.
    pub fn new(title: &str) -> Self {
        Self { title: title.into(), sections: Vec::new() }
    }

    /// Adds a section of thumbnails or texts.
    ///
    /// # Errors
    ///
    /// If an image cannot be encoded.
    pub fn add_samples(
        &mut self,
        heading: &str,
        description: &str,
        samples: impl IntoIterator<Item = Thumbnail>,
    ) -> Result<(), Error> {
        let mut cards = String::new();
        for sample in samples {
            let caption = sample.render_caption();
            let image = render_thumbnail(&sample.image, &caption)?;
            cards += &format!(
                "<figure>{image}<figcaption><span>{caption}</span></figcaption></figure>\n"
            );
        }
        self.add_section(heading, description, &format!("<div class=\"gallery\">\n{cards}</div>"));
        Ok(())
    }

    /// Adds a section with one sequence, whose `tokens` are shaded by their entries in `values`.
    pub fn add_tokens(
        &mut self,
        heading: &str,
        description: &str,
        tokens: &[impl AsRef<str>],
        values: &[f32],
    ) {
        let spans = concat_map(tokens.iter().zip(scale_to_unit(values)), |(token, fraction)| {
            format!(
                "<span class=\"incorrect\" style=\"--fraction:{fraction:.3}\">{}</span> ",
                Escaped(token.as_ref())
            )
        });
        self.add_section(heading, description, &format!("<p class=\"tokens\">{spans}</p>"));
    }

    /// Renders the page.
    pub fn render(&self) -> String {
        render_page(Escaped(&self.title), &self.sections.concat())
    }

    fn add_section(&mut self, heading: &str, description: &str, body: &str) {
        let id = format!("section-{}", self.sections.len());
        self.sections.push(render_section(
            &id,
            &Escaped(heading).to_string(),
            &Escaped(description).to_string(),
            body,
        ));
    }
}
