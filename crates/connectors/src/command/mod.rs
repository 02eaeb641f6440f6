//! Programs in any language, as processors and tasklets that speak JSON Lines.

mod answer;
mod child;
mod exchange;
mod lines;
mod log;
mod pool;
mod processor;
mod program;
mod tasklet;

pub use log::TARGET as LOG_TARGET;
pub(crate) use processor::Options as ProcessorOptions;
pub use processor::processor;
pub use program::Program;
pub(crate) use tasklet::Options as TaskletOptions;
pub use tasklet::tasklet;
