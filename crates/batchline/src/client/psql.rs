//! The `db` command.

use std::process::Command;

use batchline_model::{Failure, Result};
use percent_encoding::percent_decode_str;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use super::session;
use crate::{args::RepositoryArgs, exit::Exit};

pub async fn open(repository: &RepositoryArgs, arguments: &[String]) -> Result<Exit> {
    let private = repository.database_url.is_none().then(|| session::private_postgres(true)).transpose()?;
    let mut psql = private.as_ref().map_or_else(|| Command::new("psql"), |private| private.psql());
    if let Some(url) = &repository.database_url {
        // Every user of the machine can see a process's arguments.
        let (url, password) = take_password(url)?;
        psql.arg(format!("--dbname={url}")).envs(password.map(|password| ("PGPASSWORD", password)));
    }
    // Ctrl-C is for psql, and this process must live to stop the server.
    let _interrupts = signal(SignalKind::interrupt());
    let status = psql.args(arguments).status();
    let status = status.map_err(|error| Failure::fatal(format!("cannot run psql: {error}")))?;
    Ok(status.code().map_or(Exit::Failed, |code| Exit::Passed(code as u8)))
}

fn take_password(url: &str) -> Result<(Url, Option<String>)> {
    let mut url = Url::parse(url).map_err(|_| {
        Failure::invalid("the database URL is not valid")
            .advise("write it as postgres://user:password@host/database")
    })?;
    // The other options stay as they were written, since psql does not read `+` as a space.
    let options = url.query().into_iter().flat_map(|query| query.split('&'));
    let (given, others): (Vec<_>, Vec<_>) = options.partition(|option| option.starts_with("password="));
    let password = given.last().and_then(|option| option.strip_prefix("password=")).or(url.password());
    let password = password.map(|password| percent_decode_str(password).decode_utf8_lossy().into_owned());
    let others = others.join("&");
    url.set_query(Some(&*others).filter(|others| !others.is_empty()));
    // It fails only where there is no host, and so no password.
    let _ = url.set_password(None);
    Ok((url, password))
}

#[test]
fn the_password_leaves_the_url() {
    for (given, left, password) in [
        ("postgres://ada:p%40ss@db:5433/shop", "postgres://ada@db:5433/shop", Some("p@ss")),
        ("postgres:///shop?password=x&options=-c%20a%3Db", "postgres:///shop?options=-c%20a%3Db", Some("x")),
        ("postgres://db/shop", "postgres://db/shop", None),
    ] {
        let (url, taken) = take_password(given).unwrap();
        assert_eq!((url.as_str(), taken.as_deref()), (left, password));
    }
}
