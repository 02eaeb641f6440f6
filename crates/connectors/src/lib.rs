//! The built-in readers, writers and tasklets, on the same traits that users get.

pub mod command;
pub mod csv;
pub mod discard;
pub mod files;
pub mod fixed;
pub mod http;
pub mod json;
pub mod mongodb;
pub mod output;
pub mod parquet;
pub mod postgres;
pub mod range;
pub mod schema;
mod size;
pub mod stage;
pub mod text;

use batchline_api::{Registry, Resources};

/// Adds every built-in component, under the name that a job gives it.
pub fn register(registry: &mut Registry) {
    registry.readers.insert::<csv::Options>("csv", csv::reader);
    registry.readers.insert::<fixed::Options>("fixed", fixed::reader);
    registry.readers.insert::<http::ReaderOptions>("http", http::reader);
    registry.readers.insert::<json::Options>("json", json::array_reader);
    registry.readers.insert::<json::Options>("jsonl", json::lines_reader);
    registry.readers.insert::<mongodb::ReaderOptions>("mongodb", mongodb::reader);
    registry.readers.insert::<parquet::ReaderOptions>("parquet", parquet::reader);
    registry.readers.insert::<postgres::ReaderOptions>("postgres", postgres::reader);
    registry.readers.insert::<range::Options>("range", range::reader);
    registry.readers.insert::<String>("stage", stage::reader);
    registry
        .processors
        .insert::<schema::Either<String, command::ProcessorOptions>>("command", command::processor);
    registry.processors.insert::<http::ProcessorOptions>("http", http::processor);
    registry.processors.insert::<postgres::LookupOptions>("lookup", postgres::lookup);
    registry.writers.insert::<output::csv::Options>("csv", output::csv::writer);
    registry.writers.insert::<output::fixed::Options>("fixed", output::fixed::writer);
    registry.writers.insert::<output::json::Options>("json", output::json::array_writer);
    registry.writers.insert::<output::json::Options>("jsonl", output::json::lines_writer);
    registry.writers.insert::<http::WriterOptions>("http", http::writer);
    registry.writers.insert::<mongodb::WriterOptions>("mongodb", mongodb::writer);
    registry.writers.insert::<parquet::WriterOptions>("parquet", parquet::writer);
    registry.writers.insert::<postgres::WriterOptions>("postgres", postgres::writer);
    registry.writers.insert::<discard::Discard>("discard", discard::writer);
    registry.writers.insert::<String>("stage", stage::writer);
    registry.tasklets.insert::<schema::Either<String, command::TaskletOptions>>("command", command::tasklet);
    registry.tasklets.insert::<postgres::TaskletOptions>("sql", postgres::tasklet);
    registry.tasklets.insert::<http::TaskletOptions>("http", http::tasklet);
    registry.tasklets.insert::<files::TaskletOptions>("files", files::tasklet);
}

/// Builds the declared resources of every built-in kind.
pub fn offer_resources(resources: &mut Resources) {
    resources.offer::<postgres::Database>();
    resources.offer::<mongodb::Store>();
    resources.offer::<files::Folder>();
    resources.offer::<http::Server>();
    resources.offer::<command::Program>();
}
