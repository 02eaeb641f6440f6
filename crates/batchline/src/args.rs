//! The command line. Every flag has a `BATCHLINE_*` variable.

use std::{net::SocketAddr, path::PathBuf};

use batchline_model::{Concurrency, Rate, SkipLimit, Span, Status, Step};
use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser, value_parser};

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

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Run a job in this process, or resume it
    Run {
        #[command(flatten)]
        launch: LaunchArgs,
        #[command(flatten)]
        repository: RepositoryArgs,
        #[command(flatten)]
        work: WorkArgs,
    },
    /// Run a job on a cluster, or resume it, and follow it
    #[command(mut_arg("coordinator", |arg| arg.required(true)))]
    Submit {
        #[command(flatten)]
        launch: LaunchArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
        /// Print the execution's number and return at once
        #[arg(long, env = "BATCHLINE_DETACH", value_parser = BoolishValueParser::new())]
        detach: bool,
    },
    /// List executions, newest first
    List {
        /// Only this job's
        #[arg(long, env = "BATCHLINE_JOB")]
        job: Option<String>,
        /// Only those with this status
        #[arg(long, env = "BATCHLINE_STATUS")]
        status: Option<Status>,
        /// How many to show
        #[arg(long, env = "BATCHLINE_LIMIT", default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
        limit: u32,
        /// Only those with a lower number
        #[arg(long, env = "BATCHLINE_BEFORE", value_name = "ID")]
        before: Option<i64>,
        #[command(flatten)]
        place: Place,
    },
    /// Show an execution: its steps, its failures and what it waits for
    Status {
        #[command(flatten)]
        target: Target,
        /// Print the job file that it ran instead
        #[arg(long, env = "BATCHLINE_JOB_TEXT", value_parser = BoolishValueParser::new())]
        job_text: bool,
    },
    /// Follow an execution to its end
    Watch(Target),
    /// Print the rows that were skipped, and those that failed a step
    Rejects {
        #[command(flatten)]
        target: Target,
        /// Only this step's
        #[arg(long, env = "BATCHLINE_STEP")]
        step: Option<String>,
        /// How to print them
        #[arg(long, env = "BATCHLINE_FORMAT", default_value = "csv")]
        format: RowFormat,
    },
    /// Stop an execution, so that it can be resumed later
    Stop(Target),
    /// Give up a failed or stopped execution for good
    Abandon {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        work: WorkArgs,
    },
    /// Resume a failed or stopped execution
    Restart(RestartArgs),
    /// Send a step's skipped rows through it again, once
    Replay(ReplayArgs),
    /// Show the limits on resources, or change one while jobs run
    Limit(LimitArgs),
    /// Have a cluster run jobs at set times
    #[command(subcommand)]
    Schedule(crate::client::schedule::ScheduleCommand),
    /// Show a cluster's workers, and how much work waits for each pool
    Workers(Place),
    /// Serve the dashboard of the repository that `run` uses
    Ui(crate::client::ui::UiArgs),
    /// Open psql on the repository that `run` uses
    Db {
        #[command(flatten)]
        repository: RepositoryArgs,
        /// Passed on to psql, as in: batchline db -c 'TABLE settlements'
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        psql: Vec<String>,
    },
}

#[derive(Args)]
pub struct LaunchArgs {
    /// The job file
    pub job: PathBuf,
    /// A parameter's value
    #[arg(short, long = "param", env = "BATCHLINE_PARAM", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub params: Vec<(String, String)>,
    /// An instance for each date or integer of a range, as in day=2026-01-01..2026-03-31
    #[arg(long, env = "BATCHLINE_EACH", value_name = "NAME=FIRST..LAST", value_parser = name_and_value)]
    pub each: Option<(String, String)>,
    /// Make a new instance, even if one with these parameters exists
    #[arg(long, env = "BATCHLINE_AGAIN", value_parser = BoolishValueParser::new())]
    pub again: bool,
    /// Exit with 0, not 4, if the instance has already completed
    #[arg(long, env = "BATCHLINE_IF_NEEDED", value_parser = BoolishValueParser::new())]
    pub if_needed: bool,
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[derive(Args)]
pub struct RestartArgs {
    #[command(flatten)]
    pub target: Target,
    /// A corrected job file
    #[arg(long, env = "BATCHLINE_WITH", value_name = "JOB")]
    pub with: Option<PathBuf>,
    /// A count, or `unlimited`, in place of every step's own limit
    #[arg(long, env = "BATCHLINE_SKIP_LIMIT", value_name = "N")]
    pub skip_limit: Option<SkipLimit>,
    /// Do this step, and those after it, afresh
    #[arg(long, env = "BATCHLINE_FROM", value_name = "STEP")]
    pub from: Option<String>,
    /// Do so even where rows would be appended twice
    #[arg(long, env = "BATCHLINE_FORCE", value_parser = BoolishValueParser::new())]
    pub force: bool,
    #[command(flatten)]
    pub work: WorkArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    pub target: Target,
    /// The step that skipped them
    #[arg(long, env = "BATCHLINE_STEP")]
    pub step: String,
    /// The output of `rejects`, corrected. Only its rows are sent
    #[arg(long, env = "BATCHLINE_ROWS", value_name = "FILE")]
    pub rows: Option<PathBuf>,
    #[command(flatten)]
    pub work: WorkArgs,
}

#[derive(Args)]
pub struct LimitArgs {
    /// Its name in batchline.yaml [default: show all]
    pub resource: Option<String>,
    /// Rows over all workers and jobs, as 5000/s, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_ROWS", value_name = "RATE", requires = "resource")]
    pub rows: Option<Rate>,
    /// Requests or transactions, as 600/min, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_REQUESTS", value_name = "RATE", requires = "resource")]
    pub requests: Option<Rate>,
    /// Connections or calls at once, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_CONCURRENCY", value_name = "N", requires = "resource")]
    pub concurrency: Option<Concurrency>,
    /// Go back to what batchline.yaml says
    #[arg(long, env = "BATCHLINE_LIMIT_RESET", value_parser = BoolishValueParser::new(), requires = "resource")]
    pub reset: bool,
    #[command(flatten)]
    pub place: Place,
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

#[derive(Args)]
pub struct ServerArgs {
    /// The RabbitMQ broker. One virtual host serves one cluster
    #[arg(long, env = "BATCHLINE_AMQP_URL", value_name = "URL", hide_env_values = true)]
    pub amqp_url: String,
    /// The authority that signed an amqps:// broker's certificate, as PEM [default: the system's]
    #[arg(long, env = "BATCHLINE_AMQP_CA", value_name = "FILE")]
    pub amqp_ca: Option<PathBuf>,
    /// How to write the log
    #[arg(long, env = "BATCHLINE_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub traces: crate::traces::TraceArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// The Postgres that holds the repository
    #[arg(long, env = "BATCHLINE_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: String,
    #[command(flatten)]
    pub server: ServerArgs,
    /// Where to serve gRPC
    #[arg(long, env = "BATCHLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7700")]
    pub listen: SocketAddr,
    /// Where to serve the dashboard, /metrics, /livez and /readyz
    #[arg(long, env = "BATCHLINE_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    #[command(flatten)]
    pub trust: crate::trust::TrustArgs,
    /// Remove the history of finished instances once it is this old, as in 90d [default: keep all]
    #[arg(long, env = "BATCHLINE_RETAIN", value_name = "AGE")]
    pub retain: Option<Span>,
    /// The workers' resources file, of which only names and limits are used here
    #[arg(long, env = "BATCHLINE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
#[command(mut_arg("coordinator", |arg| arg.required(true)))]
pub struct WorkerArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub work: WorkArgs,
    /// Take the steps that name this pool
    #[arg(long, env = "BATCHLINE_POOL", value_name = "NAME", default_value = Step::DEFAULT_POOL)]
    pub pool: String,
    /// How long to go on with work in hand after SIGTERM
    #[arg(long, env = "BATCHLINE_GRACE", default_value = "25s")]
    pub grace: Span,
    /// Where to serve /livez, /readyz and /metrics
    #[arg(long, env = "BATCHLINE_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Csv,
    Jsonl,
}
