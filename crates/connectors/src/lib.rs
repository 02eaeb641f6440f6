//! The built-in readers, writers and tasklets, on the same traits that users get.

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
pub mod stage;
pub mod text;

use batchline_api::{Registry, Resources};

/// Adds every built-in component, under the name that a job gives it.
pub fn register(registry: &mut Registry) {
    registry.readers.insert("csv", csv::reader);
    registry.readers.insert("fixed", fixed::reader);
    registry.readers.insert("http", http::reader);
    registry.readers.insert("json", json::array_reader);
    registry.readers.insert("jsonl", json::lines_reader);
    registry.readers.insert("mongodb", mongodb::reader);
    registry.readers.insert("parquet", parquet::reader);
    registry.readers.insert("postgres", postgres::reader);
    registry.readers.insert("range", range::reader);
    registry.readers.insert("stage", stage::reader);
    registry.processors.insert("http", http::processor);
    registry.processors.insert("lookup", postgres::lookup);
    registry.writers.insert("csv", output::csv::writer);
    registry.writers.insert("fixed", output::fixed::writer);
    registry.writers.insert("json", output::json::array_writer);
    registry.writers.insert("jsonl", output::json::lines_writer);
    registry.writers.insert("http", http::writer);
    registry.writers.insert("mongodb", mongodb::writer);
    registry.writers.insert("parquet", parquet::writer);
    registry.writers.insert("postgres", postgres::writer);
    registry.writers.insert("discard", discard::writer);
    registry.writers.insert("stage", stage::writer);
    registry.tasklets.insert("sql", postgres::tasklet);
    registry.tasklets.insert("http", http::tasklet);
    registry.tasklets.insert("files", files::tasklet);
}

/// Builds the declared resources of every built-in kind.
pub fn offer_resources(resources: &mut Resources) {
    resources.offer::<postgres::Database>();
    resources.offer::<mongodb::Store>();
    resources.offer::<files::Folder>();
    resources.offer::<http::Server>();
}
