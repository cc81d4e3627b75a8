//! The recognizer, from fitting to its file, on `$CSSR_DEVICE`.

mod bad_input;
mod calibration;
mod clusters;
mod default_head;
mod degenerate;
mod embedding_scores;
mod explanations;
mod file;
mod frozen;
mod groups;
mod guard;
mod heads;
mod misuse;
mod monitoring;
mod optimizers;
mod predictions;
mod support;
mod threshold;
mod updates;
