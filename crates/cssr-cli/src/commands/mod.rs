//! One module per subcommand.

pub mod calibrate;
pub mod discover;
pub mod embed;
pub mod eval;
pub mod fit;
pub mod inspect;
pub mod metrics;
pub mod monitor;
pub mod predict;
pub mod update;
