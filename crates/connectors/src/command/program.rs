//! The `command` resource: what to run, where, and in which environment.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    num::NonZeroU32,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Once},
    time::Duration,
};

use batchline_api::{
    Failure, Located, Node, Resource, Result, Setup, Span, expand_noting, expand_variables, quote,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::Command;

use super::{child::Child, log::Log, pool::Pool};
use crate::{http::Secrets, schema};

/// All that a child gets of the worker's environment.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"];
const IDLE: Duration = Duration::from_secs(30);
/// Enough that a chunk's own cost is small beside that of the quickest script.
const CHUNK_ROWS: u32 = 10_000;
const DECLARE: &str = "declare it in batchline.yaml, as in `resources: { scorer: { command: { run: [python3, \
                       score.py] } } }`, and name it in the job with `use: scorer`";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The program and its arguments. It runs in the folder of this file, with no shell.
    #[schemars(with = "Vec<schema::Scalar>")]
    run: Node,
    /// Its environment variables, beside PATH, HOME and a few more.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    env: IndexMap<String, Located<String>>,
    /// How long an answer may take. Default: 1m for a row, and 1h for a tasklet's call.
    timeout: Option<Located<Span>>,
    /// How long a process is kept with no rows to do. Default: 30s.
    idle: Option<Span>,
    /// The most rows in a chunk of a step that does not say. Default: 10000.
    chunk: Option<NonZeroU32>,
    /// With false, it is started anew for each chunk, and its input is closed after the last row.
    flushes: Option<bool>,
}

/// A command that jobs may name.
pub struct Program {
    pub(super) name: String,
    pub(super) timeout: Option<Duration>,
    pub(super) chunk_rows: u32,
    pub(super) flushes: bool,
    pub(super) pool: Arc<Pool>,
    pub(super) log: Arc<Log>,
    pub(super) slowness_told: Once,
    /// The first item of `run` as it was written, which holds no secret.
    written: String,
    path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    environment: BTreeMap<String, OsString>,
}

impl Resource for Program {
    const KIND: &str = "command";
    type Options = Options;

    fn build(name: &str, options: &Node, folder: &Path) -> Result<Program> {
        let Options { run, env: declared, timeout, idle, chunk, flushes } = options.read()?;
        let words: Vec<Located<String>> = if run.is_list() { run.read()? } else { Vec::new() };
        let Some((first, rest)) = words.split_first().filter(|(first, _)| !is_shell_line(first, folder))
        else {
            return Err(Failure::invalid(
                "`run` must list a program and its arguments, with commas between them",
            )
            .on_line(run.line)
            .advise("write it as in `run: [python3, score.py]`, since no shell splits it"));
        };
        if let Some(timeout) = timeout.as_ref().filter(|timeout| timeout.0.is_zero()) {
            return Err(Failure::invalid("`timeout` must be more than 0").on_line(timeout.line));
        }
        let mut secrets = Secrets::default();
        let mut expand = |text: &Located<String>| {
            // The whole too, since a variable may be too short to be hidden alone.
            expand_noting(text, |value| secrets.add(value)).inspect(|whole| {
                if *whole != text.value {
                    secrets.add(whole);
                }
            })
        };
        let inherited = INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), env::var_os(name)?)));
        let mut environment: BTreeMap<_, _> = inherited.collect();
        environment.insert("PYTHONIOENCODING".to_owned(), "utf-8".into());
        for (name, value) in &declared {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(Failure::invalid("this is not the name of a variable")
                    .on_line(value.line)
                    .advise("write `NAME: value`"));
            }
            environment.insert(name.clone(), expand(value)?.into());
        }
        let folder = std::path::absolute(Path::new(".").join(folder))
            .map_err(|error| Failure::fatal(format!("cannot find the current folder: {error}")))?;
        let path = expand_variables(first)?;
        Ok(Program {
            name: name.to_owned(),
            timeout: timeout.map(|timeout| timeout.0),
            chunk_rows: chunk.map_or(CHUNK_ROWS, NonZeroU32::get),
            flushes: flushes.unwrap_or(true),
            pool: Pool::new(idle.map_or(IDLE, |idle| idle.0)),
            written: first.value.clone(),
            path: if path.contains('/') { folder.join(path) } else { path.into() },
            arguments: rest.iter().map(expand).collect::<Result<_>>()?,
            log: Arc::new(Log::new(name, secrets)),
            slowness_told: Once::new(),
            folder,
            environment,
        })
    }
}

/// Whether it is a program with its arguments, such as `python3 score.py`, and not a path with a space in it.
fn is_shell_line(item: &str, folder: &Path) -> bool {
    item.split_once(' ').is_some_and(|(word, _)| !word.contains(['/', '$'])) && !folder.join(item).exists()
}

/// Refuses the options of a processor or tasklet that try to give a command of their own.
pub(super) fn refuse_own(options: &Node) -> Result<()> {
    let is_line = options.text().is_some_and(|text| text.contains([' ', '/']));
    if is_line || options.is_list() || options.get("run").is_some() {
        return Err(
            Failure::invalid("a job can only name a command, and cannot give its own").advise(DECLARE)
        );
    }
    Ok(())
}

impl Program {
    pub(super) fn named(wanted: Option<&Located<String>>, setup: &Setup<'_>) -> Result<Arc<Program>> {
        setup.resources.get(wanted).map_err(|mut failure| {
            failure.advice = failure.advice.map(|it| it.replace("{ ... }", "{ run: [python3, score.py] }"));
            failure
        })
    }

    /// Must be called within the runtime.
    pub(super) fn start(&self) -> Result<Child> {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder).env_clear().envs(&self.environment);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let hook = self.hook_python(&mut command).ok();
        if hook.is_none() {
            // Where no folder can be written, Python still answers, at the cost of two writes to a line.
            command.env("PYTHONUNBUFFERED", "1");
        }
        Child::spawn(command, hook, self.log.clone()).map_err(|error| self.cannot_start(&error.to_string()))
    }

    /// Looks for the program where [`Program::start`] would, and starts nothing.
    pub(super) fn find(&self) -> Result<()> {
        // With none, the system searches folders of its own choice.
        let Some(folders) = self.environment.get("PATH") else { return Ok(()) };
        let can_run = |path: PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        // A path with a `/` is absolute by now, and so replaces what it is joined to.
        if env::split_paths(folders).any(|folder| can_run(self.folder.join(folder).join(&self.path))) {
            return Ok(());
        }
        Err(self.cannot_start("no such program, or it is not executable").lacking(&self.written))
    }

    fn cannot_start(&self, why: &str) -> Failure {
        let what = format!("cannot start {} in {}: {why}", quote(&self.written), self.folder.display());
        Failure::fatal(self.sentence(&what))
            .advise("install it on the workers, or mend `run` in batchline.yaml")
    }

    /// Python loads `sitecustomize` from its path, whichever wrapper or environment starts it.
    fn hook_python(&self, command: &mut Command) -> io::Result<TempDir> {
        let folder = TempDir::with_prefix("batchline-")?;
        std::fs::write(folder.path().join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        let mut path = folder.path().as_os_str().to_owned();
        if let Some(declared) = self.environment.get("PYTHONPATH") {
            path.push(":");
            path.push(declared);
        }
        command.env("PYTHONPATH", path);
        Ok(folder)
    }

    /// `what` may quote the command's output.
    pub(super) fn sentence(&self, what: &str) -> String {
        format!("command {} {}", self.name, self.log.hide(what))
    }
}
