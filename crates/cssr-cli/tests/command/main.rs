//! End-to-end tests of the `cssr` binary.

mod embeddings;
mod fit;
mod images;
mod lifecycle;
mod metrics;
mod synthetic;
mod test_directory;
mod text;
mod tiny_backbone;
