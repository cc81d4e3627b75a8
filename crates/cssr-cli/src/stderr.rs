//! Diagnostics and progress bars.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::display::escape_control_chars;

/// Prints `level: message` on one line. A write error is ignored, because it cannot be reported.
pub fn print_diagnostic(level: &str, message: &impl Display) {
    writeln!(io::stderr(), "{level}: {}", escape_control_chars(&message.to_string())).ok();
}

/// Creates a bar, or a spinner if `step_count` is `None`. It is hidden unless stderr is a terminal.
pub fn create_progress_bar(message: &'static str, step_count: Option<usize>) -> ProgressBar {
    let (bar, template) = match step_count {
        Some(count) => (ProgressBar::new(count as u64), "{msg} {wide_bar} {pos}/{len}, {eta} left"),
        None => (ProgressBar::no_length(), "{msg} {spinner} {pos}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}
