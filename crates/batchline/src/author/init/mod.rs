//! `init`: drafts a job from a real source and target. It writes nothing but the job file.

mod args;
mod draft;
mod ends;
mod evidence;
mod look;
mod names;
mod target;
mod yaml;

use std::{
    fs::OpenOptions,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use args::{Format, InitArgs};
use batchline_api::{
    Failure, Located, Node, Registry, Resources, Result, Setup, Type, values::spelling::Spelling,
};
use batchline_connectors::{
    files::Folder,
    postgres::{Database, Outline, sql_name},
};
use batchline_model::Job;
use serde_json::json;

use self::{
    draft::{Draft, Part},
    look::Findings,
    target::Plan,
};
use crate::{
    client::{print, session, tell},
    engine,
    exit::Exit,
    help::program,
};

pub async fn run(arguments: InitArgs, registry: Registry, json: bool) -> Result<Exit> {
    let is_printed = arguments.output.as_deref() == Some(Path::new("-"));
    let path = arguments.output.clone().filter(|_| !is_printed).unwrap_or_else(|| usual_path(&arguments));
    if !is_printed && !arguments.force && path.exists() {
        return Err(taken(&path));
    }
    if let Some(format) = &arguments.reading.date_format {
        Spelling::check_format(format, Type::Date).map_err(Failure::invalid)?;
    }
    let (text, warnings) = draft(&arguments, &path, &registry).await?;
    if !is_printed {
        save(&path, &text, arguments.force)?;
    }
    let next = next_command(&arguments, &path);
    if json {
        let (file, next) = (!is_printed).then(|| (path.to_string_lossy(), next)).unzip();
        print(&format!("{}\n", json!({ "file": file, "text": text, "notes": warnings, "next": next })))?;
    } else if is_printed {
        print(&text)?;
    } else {
        warnings.iter().for_each(|warning| tell(&format!("note: {warning}")));
        print(&format!("Wrote {}. Read it, and then run it:\n  {next}\n", path.display()))?;
    }
    Ok(Exit::Success)
}

/// The job's text, and what a person should look at before it runs.
async fn draft(arguments: &InitArgs, path: &Path, registry: &Registry) -> Result<(String, Vec<String>)> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let config = engine::find_config(arguments.config.as_deref(), Some(folder));
    let mut resources = engine::resources(config.as_deref())?;
    let reader = ends::reader(arguments, &resources, folder)?;
    let (writer, format) = ends::writer(arguments, &resources, folder)?;

    resources.set_default(Folder::unconfined(""));
    let uses_repository = |part: &Part| part.kind == "postgres" && part.resource.is_none();
    let given_url = arguments.repository.database_url.clone();
    // Where there is no private Postgres yet it has no tables, and none need be made to learn that.
    let is_private = given_url.is_none() && (uses_repository(&reader) || uses_repository(&writer));
    let is_needed = is_private && (uses_repository(&reader) || session::has_private_postgres());
    let private = is_needed.then(|| session::private_postgres(false)).transpose()?;
    let url = given_url.or_else(|| private.as_ref().map(|server| server.url()));
    if let Some(url) = &url {
        resources.set_default(Database::from_url("the repository's database", url)?);
    }

    let setup = Setup { resources: &resources, known: None };
    let looked = async {
        let source = registry.reader(&Node::parse(&reader.text())?.read()?, &setup)?;
        look::look(&*source, reader.kind, &arguments.reading).await
    };
    let findings = looked.await.map_err(|failure| ends::in_flags(failure, &reader))?;
    let plan = match format {
        Some(format) => target::file(&findings.columns, format),
        None => {
            let is_reachable = url.is_some() || writer.resource.is_some();
            let database = is_reachable.then(|| database(&resources, &writer)).transpose()?;
            let source = match &arguments.from_table {
                Some(table) => Some(Outline::read(&*self::database(&resources, &reader)?, table).await??),
                None => None,
            };
            plan_for_table(arguments, &findings, database.as_deref(), source.as_ref()).await?
        }
    };
    let name = job_name(&path.file_stem().unwrap_or_default().to_string_lossy());
    let draft = Draft { name: &name, reader: &reader, writer: &writer, findings: &findings, plan: &plan };
    let text = draft.text();
    Job::parse(&text).map_err(|failure| failure.in_file("the draft"))?;
    Ok((text, draft.warnings()))
}

fn database(resources: &Resources, part: &Part) -> Result<Arc<Database>> {
    resources.get(part.resource.clone().map(|value| Located { value, line: 0 }).as_ref())
}

async fn plan_for_table(
    arguments: &InitArgs,
    findings: &Findings,
    database: Option<&Database>,
    source: Option<&Outline>,
) -> Result<Plan> {
    let shown = arguments.table.as_deref().unwrap_or_default();
    let quoted =
        sql_name(&Located { value: shown.to_owned(), line: 0 }).map_err(|it| Failure { line: None, ..it })?;
    let found = match database {
        Some(database) => Outline::read(database, shown).await?,
        None => {
            Err(Failure::invalid(format!("there is no table {shown}, since this folder has no database yet"))
                .advise("give --database-url to use your own"))
        }
    };
    match found {
        Ok(table) => {
            let mut plan = target::existing_table(&findings.columns, shown, &table)?;
            let exists = || format!("{shown} exists, so the job adds to it and creates nothing");
            plan.warnings.splice(..0, arguments.create.then(exists));
            Ok(plan)
        }
        Err(_) if arguments.create => Ok(target::new_table(&findings.columns, &quoted, source)),
        Err(Failure { message, advice, .. }) => {
            let create = "add --create to have the job make it";
            let advice = advice.map_or(create.to_owned(), |advice| format!("{create}, or else: {advice}"));
            Err(Failure::invalid(message).advise(advice))
        }
    }
}

/// Named for the source, so that the drafts for two files are two jobs, even if they fill one table.
fn usual_path(arguments: &InitArgs) -> PathBuf {
    let file = arguments.file.as_deref().and_then(|path| path.rsplit('/').next());
    let stem = file.and_then(|name| name.split('.').find(|part| !part.is_empty()));
    let name = job_name(
        stem.or(arguments.from_table.as_deref()).or(arguments.from_collection.as_deref()).unwrap_or(""),
    );
    // That one is the resources file.
    PathBuf::from(if name == "batchline" { "batchline_job.yaml".to_owned() } else { name + ".yaml" })
}

fn job_name(text: &str) -> String {
    let name = names::plain(text).replace(|c: char| !c.is_alphanumeric() && c != '_', "");
    if name.starts_with(char::is_alphabetic) {
        name
    } else {
        format!("load_{name}").trim_end_matches('_').to_owned()
    }
}

fn taken(path: &Path) -> Failure {
    Failure::invalid(format!("{} exists", path.display()))
        .advise("name another with --output, or replace it with --force")
}

fn save(path: &Path, text: &str, may_replace: bool) -> Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).create_new(!may_replace).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => taken(path),
        _ => Failure::fatal(format!("cannot write {}: {error}", path.display())),
    })
}

fn next_command(arguments: &InitArgs, path: &Path) -> String {
    let word = |path: &Path| {
        let text = path.to_string_lossy();
        shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
    };
    let config =
        arguments.config.as_deref().map(|it| session::flag("--config", "BATCHLINE_CONFIG", &word(it)));
    // The URL may hold a password.
    let url = (arguments.repository.database_url.as_ref())
        .map(|_| session::flag("--database-url", "BATCHLINE_DATABASE_URL", "URL"));
    format!("{} run {}{}{}", program(), word(path), config.unwrap_or_default(), url.unwrap_or_default())
}
