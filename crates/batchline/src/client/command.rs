//! The commands of a client.

use batchline_model::Status;
use clap::{Subcommand, builder::BoolishValueParser, value_parser};

use super::{
    launch::{LaunchArgs, ReplayArgs, RestartArgs},
    limit::LimitArgs,
    rejects::RowFormat,
    schedule::ScheduleCommand,
    ui::UiArgs,
};
use crate::args::{ClusterArgs, Place, RepositoryArgs, Target, WorkArgs};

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
    Schedule(ScheduleCommand),
    /// Show a cluster's workers, and how much work waits for each pool
    Workers(Place),
    /// Serve the dashboard of the repository that `run` uses
    Ui(UiArgs),
    /// Open psql on the repository that `run` uses
    Db {
        #[command(flatten)]
        repository: RepositoryArgs,
        /// Passed on to psql, as in: batchline db -c 'TABLE settlements'
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        psql: Vec<String>,
    },
}
