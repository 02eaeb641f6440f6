//! The reader and the writer that the arguments ask for.

use std::path::Path;

use batchline_api::{Failure, Located, Resource, Resources, Result, quote};
use batchline_connectors::{files::Folder, mongodb::Store, postgres::Database};

use super::{
    args::{Format, InitArgs, ReadingArgs},
    draft::Part,
    yaml::{Yaml, list},
};
use crate::client::session::absolute;

/// The declared resource that a component would get, or `None` if there is none of its kind.
fn resource<R: Resource>(resources: &Resources, given: Option<&str>, flag: &str) -> Result<Option<String>> {
    let wanted = given.map(|name| Located { value: name.to_owned(), line: 0 });
    match resources.noting(|it| it.get::<R>(wanted.as_ref())) {
        (Ok(_), names) => Ok(names.into_iter().next()),
        (Err(failure), _) if given.is_none() && failure.message.starts_with("this needs") => Ok(None),
        (Err(failure), _) => {
            let advice = failure.advice.as_ref().map(|advice| advice.replace("`use:`", flag));
            Err(Failure { line: None, advice, ..failure })
        }
    }
}

/// A path as the job must write it: within its resource, or else from the job's own folder.
fn job_path(typed: &str, is_in_resource: bool, job_folder: &Path) -> Result<String> {
    if typed.contains("://") {
        return Err(Failure::invalid("a URL cannot name a file").advise(
            "give a database as --database-url with --from-table or --table, and declare a bucket in batchline.yaml",
        ));
    }
    let stays = is_in_resource || matches!(job_folder.to_str(), Some("" | "."));
    let path = if stays { typed.to_owned() } else { absolute(Path::new(typed)) };
    Ok(path.replace('{', "{{").replace('}', "}}"))
}

pub fn reader(arguments: &InitArgs, resources: &Resources, job_folder: &Path) -> Result<Part> {
    const FLAG: &str = "--from-resource";
    let (given, mut options) = (arguments.from_resource.as_deref(), Yaml::default());
    if let Some(table) = &arguments.from_table {
        options.pair("table", table);
        return Ok(Part {
            kind: "postgres",
            resource: resource::<Database>(resources, given, FLAG)?,
            options,
        });
    }
    if let Some(collection) = &arguments.from_collection {
        options.pair("collection", collection).comment("Each document is read whole. To take it apart:");
        options.comment("columns: { _id: text, city: { type: text, path: address.city } }");
        return Ok(Part { kind: "mongodb", resource: resource::<Store>(resources, given, FLAG)?, options });
    }
    let (typed, resource) =
        (arguments.file.as_deref().unwrap_or_default(), resource::<Folder>(resources, given, FLAG)?);
    let path = job_path(typed, resource.is_some(), job_folder)?;
    // `report [1].csv` is a file, and not a pattern, if there is one of that name.
    options.pair("path", &if Path::new(typed).is_file() { glob::Pattern::escape(&path) } else { path });
    let ReadingArgs { format, encoding, delimiter, decimal, skip_lines, names, items, .. } =
        &arguments.reading;
    let skip_lines = skip_lines.map(|count| format!("skip_lines: {count}"));
    for (key, value) in
        [("encoding", encoding), ("delimiter", delimiter), ("decimal", decimal), ("items", items)]
    {
        value.iter().for_each(|value| _ = options.pair(key, value));
    }
    let names = (!names.is_empty()).then(|| format!("names: {}", list(names)));
    skip_lines.into_iter().chain(names).for_each(|line| _ = options.line(line));
    Ok(Part { kind: format.or_else(|| Format::of(typed)).unwrap_or(Format::Csv).kind(), resource, options })
}

/// Also gives the format, if the target is a file.
pub fn writer(
    arguments: &InitArgs,
    resources: &Resources,
    job_folder: &Path,
) -> Result<(Part, Option<Format>)> {
    const FLAG: &str = "--to-resource";
    let (given, mut options) = (arguments.to_resource.as_deref(), Yaml::default());
    let Some(typed) = &arguments.to else {
        options.pair("table", arguments.table.as_deref().unwrap_or_default());
        return Ok((
            Part { kind: "postgres", resource: resource::<Database>(resources, given, FLAG)?, options },
            None,
        ));
    };
    let resource = resource::<Folder>(resources, given, FLAG)?;
    options.pair("path", &job_path(typed, resource.is_some(), job_folder)?);
    options.comment("A file that exists is refused. To replace it:").comment("overwrite: true");
    let format = Format::of(typed).ok_or_else(|| {
        Failure::invalid(format!("the name {} does not show a format", quote(typed)))
            .advise("end it in .csv, .tsv, .json, .jsonl or .parquet")
    })?;
    Ok((Part { kind: format.kind(), resource, options }, Some(format)))
}

/// Rewords a reader's failure for someone who has flags to give, and no job file yet.
pub fn in_flags(failure: Failure, reader: &Part) -> Failure {
    const KEYS: [&str; 6] = ["encoding", "delimiter", "decimal", "names", "skip_lines", "items"];
    let advice = failure.advice.filter(|advice| !advice.contains("`allow_empty"));
    let failure = Failure { line: None, advice, ..failure };
    let said = failure.to_string();
    let keys =
        KEYS.iter().filter(|key| said.contains(&format!("`{key}:")) || said.contains(&format!("`{key}`")));
    let formats = ["json", "jsonl"].into_iter().filter(|kind| said.contains(&format!("the `{kind}` reader")));
    let flags: Vec<_> = (keys.map(|key| format!("--{}", key.replace('_', "-"))))
        .chain(formats.map(|kind| format!("--format {kind}")))
        .collect();
    let more = match &reader.resource {
        _ if !flags.is_empty() => format!("for `init`, see {}", flags.join(" and ")),
        Some(name) => format!("the source is read through the resource `{name}`"),
        None => return failure,
    };
    let advice = failure.advice.as_ref().map_or(more.clone(), |advice| format!("{advice} ({more})"));
    Failure { advice: Some(advice), ..failure }
}
