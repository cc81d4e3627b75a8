//! Tests of the readers, on files written by NumPy, pandas and safetensors, and on invalid files.

mod arrays;
mod groups;
mod labels;
mod records;
mod scores;
mod support;
mod tables;
