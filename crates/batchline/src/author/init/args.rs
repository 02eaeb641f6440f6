//! The arguments of `init`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum, builder::BoolishValueParser};

use crate::args::RepositoryArgs;

const READING: &str = "Reading a file";

#[derive(Args)]
#[command(
    group(ArgGroup::new("source").required(true).args(["file", "from_table", "from_collection"])),
    group(ArgGroup::new("target").required(true).args(["table", "to"])),
)]
pub struct InitArgs {
    /// The file to read, or a pattern: CSV, JSON, JSON Lines or Parquet
    pub file: Option<String>,
    /// Read this Postgres table or view
    #[arg(long, env = "BATCHLINE_INIT_FROM_TABLE", value_name = "TABLE")]
    pub from_table: Option<String>,
    /// Read this MongoDB collection
    #[arg(long, env = "BATCHLINE_INIT_FROM_COLLECTION", value_name = "NAME")]
    pub from_collection: Option<String>,
    /// The resource to read from, where several of its kind are declared
    #[arg(long, env = "BATCHLINE_INIT_FROM_RESOURCE", value_name = "NAME")]
    pub from_resource: Option<String>,
    /// Write to this Postgres table, named as in SQL
    #[arg(long, env = "BATCHLINE_INIT_TABLE")]
    pub table: Option<String>,
    /// If the table does not exist, begin the job with a CREATE TABLE that suits the source
    #[arg(long, env = "BATCHLINE_INIT_CREATE", value_parser = BoolishValueParser::new(), conflicts_with = "to")]
    pub create: bool,
    /// Write to this file, in the format that its name ends in
    #[arg(long, env = "BATCHLINE_INIT_TO", value_name = "FILE")]
    pub to: Option<String>,
    /// The resource to write to, where several of its kind are declared
    #[arg(long, env = "BATCHLINE_INIT_TO_RESOURCE", value_name = "NAME")]
    pub to_resource: Option<String>,
    /// Where to save the job, or - to print it [default: the source's name, with .yaml]
    #[arg(short, long, env = "BATCHLINE_INIT_OUTPUT", value_name = "JOB")]
    pub output: Option<PathBuf>,
    /// Replace the job file if it exists
    #[arg(long, env = "BATCHLINE_INIT_FORCE", value_parser = BoolishValueParser::new())]
    pub force: bool,
    /// The resources file [default: batchline.yaml beside the job file, or in this folder]
    #[arg(long, env = "BATCHLINE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub repository: RepositoryArgs,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

#[derive(Args)]
#[command(next_help_heading = READING)]
#[group(conflicts_with_all = ["from_table", "from_collection"])]
pub struct ReadingArgs {
    /// The file's format [default: by its name]
    #[arg(long, env = "BATCHLINE_INIT_FORMAT")]
    pub format: Option<Format>,
    /// Such as cp1252 or shift_jis [default: utf-8]
    #[arg(long, env = "BATCHLINE_INIT_ENCODING")]
    pub encoding: Option<String>,
    /// One sign, or `tab` [default: the one that fits the first rows]
    #[arg(long, env = "BATCHLINE_INIT_DELIMITER", value_name = "SIGN")]
    pub delimiter: Option<String>,
    /// The decimal mark [default: the one that the numbers show]
    #[arg(long, env = "BATCHLINE_INIT_DECIMAL", value_name = "MARK", value_parser = [".", ","])]
    pub decimal: Option<String>,
    /// How dates are written, as in %d/%m/%Y [default: the one way that all of a column can be read]
    #[arg(long, env = "BATCHLINE_INIT_DATE_FORMAT", value_name = "FORMAT")]
    pub date_format: Option<String>,
    /// Lines above the header
    #[arg(long, env = "BATCHLINE_INIT_SKIP_LINES", value_name = "N")]
    pub skip_lines: Option<usize>,
    /// The columns of a file with no header, with commas between. With --skip-lines 1 they replace a header
    #[arg(long, env = "BATCHLINE_INIT_NAMES", value_delimiter = ',')]
    pub names: Vec<String>,
    /// The JSON pointer to the array of records, as in /data
    #[arg(long, env = "BATCHLINE_INIT_ITEMS", value_name = "POINTER")]
    pub items: Option<String>,
    /// Choose types from this many rows [default: all that can be read in 5 seconds]
    #[arg(long, env = "BATCHLINE_INIT_SAMPLE", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub sample: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Csv,
    Json,
    Jsonl,
    Parquet,
}

impl Format {
    /// By the last ending that names one, so that `.csv.gz` is CSV.
    pub fn of(path: &str) -> Option<Format> {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        name.split_once('.')?.1.rsplit('.').find_map(|ending| match ending {
            "csv" | "tsv" => Some(Format::Csv),
            "json" | "geojson" => Some(Format::Json),
            "jsonl" | "ndjson" => Some(Format::Jsonl),
            "parquet" => Some(Format::Parquet),
            _ => None,
        })
    }

    /// The name of its reader and its writer.
    pub fn kind(self) -> &'static str {
        match self {
            Format::Csv => "csv",
            Format::Json => "json",
            Format::Jsonl => "jsonl",
            Format::Parquet => "parquet",
        }
    }
}
