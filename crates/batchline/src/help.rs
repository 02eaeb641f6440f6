//! Examples for `--help`, and shell completions.

use std::path::Path;

use batchline_model::Result;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use crate::{args::Arguments, client::print, exit::Exit};

/// Each is the arguments of a command line, and what it does.
const EXAMPLES: &[(&str, &str)] = &[
    (
        "init payments.csv --table payments --create",
        "Draft payments.yaml, which makes the table and loads it",
    ),
    (
        "init events.jsonl.gz --table sales.events",
        "Match the file's columns with those of a table that exists",
    ),
    ("init --from-table orders --to orders.parquet", "Draft an export"),
    ("check settle.yaml", "Find every mistake that shows without moving a row"),
    ("preview settle.yaml -p day=2026-01-31", "See the first rows, and write nothing"),
    ("run settle.yaml -p day=2026-01-31", "Run it, or resume it if it failed"),
    ("run settle.yaml -p day=2026-01-31 --again", "Run it once more, though it has completed"),
    ("run payments.yaml --database-url postgres://localhost/shop", "Use your own Postgres"),
    ("submit settle.yaml -p day=2026-01-31 --coordinator http://localhost:7700", "Run it and follow it"),
    ("submit settle.yaml --coordinator http://localhost:7700 --detach", "Start it and return"),
    (
        "submit settle.yaml --each day=2026-01-01..2026-03-31 --coordinator http://localhost:7700",
        "Run every day of a range that has not completed",
    ),
    ("schedule add settle.yaml --coordinator http://localhost:7700", "Fire it as its `schedule` says"),
    ("schedule list --coordinator http://localhost:7700", "Next times, and how the last firings went"),
    ("schedule pause settle --coordinator http://localhost:7700", "Fire nothing until `schedule resume`"),
    ("list --job settle --status failed", "The failed executions of one job"),
    ("status 7", "Steps, counts and failures"),
    ("status 7 --json", "The same for a script"),
    ("watch 7 --coordinator http://localhost:7700", "Follow what `submit --detach` started"),
    ("rejects 7 --step load", "Print the rows as CSV, each with its place and reason"),
    ("stop 7", "Let work in hand finish, and start no more"),
    ("abandon 7", "Keep what it committed, and never resume it"),
    ("restart 7 --skip-limit 100", "Go on, past up to 100 bad rows"),
    ("restart 7 --with settle.yaml", "Go on under a corrected job file"),
    ("replay 7 --step load --rows corrected.csv", "Load the output of `rejects` once you have corrected it"),
    ("limit", "Show every limit"),
    ("limit shop --rows 5000/s --concurrency 4", "Go easier on one resource"),
    ("workers --coordinator http://localhost:7700", "Who works, and whether more workers would help"),
    ("ui", "See this folder's runs at http://127.0.0.1:7780/"),
    ("db -c 'TABLE payments'", "Show a table"),
    ("schema", "Print the schema of a job file"),
    ("schema resources", "Print that of batchline.yaml"),
    ("completions bash", "Print a script to `source` in ~/.bashrc"),
    (
        "coordinator --database-url postgres://localhost/batchline --amqp-url amqp://localhost",
        "Serve workers and clients on this machine",
    ),
    (
        "worker --coordinator http://localhost:7700 --amqp-url amqp://localhost --config batchline.yaml",
        "Do tasks, with the resources that the file names",
    ),
];

/// What this program is called, which for a user's own is not `batchline`.
pub fn program() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().map_or("batchline".into(), |name| name.to_string_lossy().into_owned())
}

fn examples_of(command: &str) -> impl Iterator<Item = &(&str, &str)> {
    EXAMPLES.iter().filter(move |(arguments, _)| arguments.split(' ').next() == Some(command))
}

pub fn with_examples(command: Command) -> Command {
    let program = program();
    let examples: Vec<_> = examples_of(command.get_name())
        .map(|(arguments, purpose)| format!("  # {purpose}\n  {program} {arguments}"))
        .collect();
    command.after_help(format!("Examples:\n{}", examples.join("\n\n")))
}

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

pub fn completions(arguments: &CompletionsArgs) -> Result<Exit> {
    let (program, mut script) = (program(), Vec::new());
    // The generator's script for bash completes no subcommand's flags under a name with a dash.
    let name = if arguments.shell == Shell::Bash { program.replace('-', "_") } else { program.clone() };
    clap_complete::generate(arguments.shell, &mut Arguments::command(), &name, &mut script);
    if name != program {
        script.extend(format!("complete -F _{name} -o bashdefault -o default {program}\n").bytes());
    }
    print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_example_parses() {
        for (arguments, _) in EXAMPLES {
            let words = shlex::split(&format!("batchline {arguments}")).unwrap();
            Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{arguments}: {error}"));
        }
    }

    #[test]
    fn every_command_has_an_example_and_every_flag_has_help_and_a_variable() {
        for command in Arguments::command().get_subcommands() {
            let name = command.get_name();
            assert!(command.get_about().is_some() && examples_of(name).next().is_some(), "{name}");
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{name} {} has no help", argument.get_id());
                let has_variable = argument.is_positional() || argument.get_env().is_some();
                assert!(has_variable, "{name} {} has no variable", argument.get_id());
            }
        }
    }
}
