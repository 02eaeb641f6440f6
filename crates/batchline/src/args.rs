//! The command line, and the flags that commands share. A command's own are beside its code.
//!
//! Every flag has a `BATCHLINE_*` variable.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, builder::BoolishValueParser, value_parser};

use crate::{
    client::ClientCommand,
    servers::{CoordinatorArgs, WorkerArgs},
};

const EXIT_CODES: &str = "Exit codes: 0 completed, 1 failed, 2 bad usage or job file, 3 stopped, \
                          4 already completed, 5 coordinator unreachable.";

/// A distributed batch engine: every row once, at COPY speed.
#[derive(Parser)]
#[command(name = "batchline", version, after_help = EXIT_CODES, mut_subcommands = crate::help::with_examples)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON on standard output
    #[arg(long, global = true, env = "BATCHLINE_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Draft a job from a real source and target
    Init(Box<crate::author::init::InitArgs>),
    #[command(flatten)]
    Client(ClientCommand),
    /// Find every mistake in a job that can be known without moving a row
    Check(crate::author::trial::TrialArgs),
    /// Show a step's first rows, as read and after each processor, and write nothing
    Preview(crate::author::preview::PreviewArgs),
    /// Keep the job repository, give out work and answer clients
    Coordinator(CoordinatorArgs),
    /// Do tasks for a coordinator
    Worker(WorkerArgs),
    /// Print the JSON Schema with which an editor checks and completes job files
    Schema(crate::author::schema::SchemaArgs),
    /// Print a shell's script for completing these commands
    Completions(crate::help::CompletionsArgs),
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[derive(Args)]
pub struct Target {
    /// The execution's number
    pub id: i64,
    #[command(flatten)]
    pub place: Place,
}

/// The cluster if one is named, and otherwise the repository that `run` would use.
#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub repository: RepositoryArgs,
}

#[derive(Args)]
pub struct ClusterArgs {
    /// The coordinator's address, or several with commas between
    #[arg(long, env = "BATCHLINE_COORDINATOR", value_name = "URL")]
    pub coordinator: Option<String>,
    /// One of the tokens that the coordinator was given
    #[arg(long, env = "BATCHLINE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The authority that signed the coordinator's certificate, as PEM [default: the system's]
    #[arg(long, env = "BATCHLINE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct RepositoryArgs {
    /// The Postgres that holds the repository [default: a private one under .batchline/]
    #[arg(long, env = "BATCHLINE_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,
}

#[derive(Args)]
pub struct WorkArgs {
    /// The resources file [default: batchline.yaml beside the job file, or in this folder]
    #[arg(long, env = "BATCHLINE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How many chunks to work on at once [default: the number of cores, from 2 to 4]
    #[arg(long, env = "BATCHLINE_SLOTS", value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub slots: Option<u16>,
}
