//! What a client command talks to: a cluster, or the same services within this process.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use batchline_api::{Registry, Resources};
use batchline_connectors::{files::Folder, postgres::Database};
use batchline_coordinator::{Coordinator, Role, access::Access};
use batchline_localpg::LocalPostgres;
use batchline_model::{Failure, Job, Result};
use batchline_proto::{JobFile, Link};
use batchline_queue::Memory;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{ClusterArgs, Place, RepositoryArgs, WorkArgs},
    engine, trust,
};

pub const REPOSITORY: &str = "the repository's database";
const PRIVATE_FOLDER: &str = ".batchline";
/// Enough for a coordinator that is being restarted, and short enough for a mistyped address.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct Session {
    pub link: Link,
    /// For people.
    pub description: String,
    /// What another command needs to reach the same place.
    pub flags: String,
    local: Option<Local>,
}

struct Local {
    coordinator: Arc<Coordinator>,
    queue: Arc<Memory>,
    database_url: String,
    workers: JoinSet<Result<()>>,
    shutdown: CancellationToken,
    _private: Option<LocalPostgres>,
}

/// Holds the session that a command opens, to be closed however the command ends.
#[derive(Default)]
pub struct Kept(Option<Session>);

impl Kept {
    pub async fn at(&mut self, place: &Place) -> Result<&mut Session> {
        match place.cluster.coordinator {
            Some(_) => self.remote(&place.cluster),
            None => self.local(&place.repository, false).await,
        }
    }

    pub fn remote(&mut self, cluster: &ClusterArgs) -> Result<&mut Session> {
        Ok(self.0.insert(Session::remote(cluster)?))
    }

    pub async fn local(&mut self, repository: &RepositoryArgs, create: bool) -> Result<&mut Session> {
        Ok(self.0.insert(Session::local(repository, create).await?))
    }

    pub async fn close(self) {
        if let Some(session) = self.0 {
            session.close().await;
        }
    }
}

/// What a job gets where no resource of the kind is declared.
pub fn set_defaults(resources: &mut Resources, job_folder: &Path, repository: Database) {
    resources.set_default(Folder::unconfined(job_folder));
    resources.set_default(repository);
}

pub fn has_private_postgres() -> bool {
    LocalPostgres::exists(Path::new(PRIVATE_FOLDER))
}

/// Only `run` makes a private repository where there is none.
pub fn private_postgres(create: bool) -> Result<LocalPostgres> {
    let folder = Path::new(PRIVATE_FOLDER);
    if !create && !has_private_postgres() {
        return Err(Failure::invalid("no job has been run from this folder").advise(
            "go to the one where you used `batchline run`, or give --database-url or --coordinator",
        ));
    }
    LocalPostgres::open(folder).map_err(|error| Failure::fatal(error.to_string()))
}

impl Session {
    fn remote(cluster: &ClusterArgs) -> Result<Session> {
        let link = trust::link(cluster)?;
        if link.exposes_token {
            super::tell(&format!("warning: {}", trust::TOKEN_EXPOSED));
        }
        let mut flags = flag("--coordinator", "BATCHLINE_COORDINATOR", &link.address);
        flags.extend(
            cluster.tls_ca.iter().map(|it| flag("--tls-ca", "BATCHLINE_TLS_CA", &it.to_string_lossy())),
        );
        Ok(Session { description: format!("the cluster at {}", link.address), flags, link, local: None })
    }

    pub async fn local(repository: &RepositoryArgs, create: bool) -> Result<Session> {
        let (database_url, private, flags) = match &repository.database_url {
            // The URL may hold a password.
            Some(url) => (url.clone(), None, flag("--database-url", "BATCHLINE_DATABASE_URL", "URL")),
            None => private_postgres(create).map(|private| (private.url(), Some(private), String::new()))?,
        };
        let queue = Arc::new(Memory::default());
        let coordinator = Coordinator::connect(
            &database_url,
            queue.clone(),
            Role::Local,
            engine::conditions,
            batchline_expr::evaluate,
        )
        .await?;
        let (link, connections) = Link::in_memory();
        tokio::spawn(batchline_coordinator::serve(
            coordinator.clone(),
            UnboundedReceiverStream::new(connections),
            Access::default(),
        ));
        let description = match private {
            Some(_) => format!("the private Postgres in {PRIVATE_FOLDER}/"),
            None => coordinator.repository_address(),
        };
        let (workers, shutdown) = Default::default();
        let local = Local { coordinator, queue, database_url, workers, shutdown, _private: private };
        Ok(Session { link, description, flags, local: Some(local) })
    }

    /// The coordinator within this process, and the URL of its repository.
    pub fn repository(&self) -> Option<(&Arc<Coordinator>, &str)> {
        self.local.as_ref().map(|local| (&local.coordinator, local.database_url.as_str()))
    }

    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// Makes this process ready to do a job's work, unless a cluster will. Notes in `file` which
    /// resources file is used, and takes the one noted there unless another is given.
    pub async fn prepare_to_work(
        &mut self,
        file: &mut JobFile,
        work: &WorkArgs,
        registry: Registry,
    ) -> Result<()> {
        let Some(local) = &mut self.local else { return Ok(()) };
        let folder = Path::new(&file.path).parent().unwrap_or(Path::new(""));
        let config = engine::find_config(
            work.config.as_deref().or(file.config.as_deref().map(Path::new)),
            Some(folder),
        );
        let mut resources = engine::resources(config.as_deref())?;
        file.config = config.as_deref().map(absolute);
        set_defaults(&mut resources, folder, Database::from_url(REPOSITORY, &local.database_url)?);
        let options =
            engine::worker_options(registry, self.link.clone(), local.queue.clone(), resources, work);
        for pool in Job::parse(&file.text)?.steps.into_iter().map(|step| step.pool).collect::<BTreeSet<_>>() {
            let options = batchline_worker::Options { pool, ..options.clone() };
            local.workers.spawn(batchline_worker::work(options, local.shutdown.clone()));
        }
        local.coordinator.start_duties().await
    }

    pub async fn close(self) {
        if let Some(mut local) = self.local {
            if !local.workers.is_empty() {
                local.coordinator.finish_cleanups().await;
            }
            local.shutdown.cancel();
            while local.workers.join_next().await.is_some() {}
            local.coordinator.close().await;
        }
    }
}

/// So that a restart from any folder finds the file.
pub fn absolute(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into_owned()
}

/// What a command to type next needs, which is nothing if the variable gives it.
pub fn flag(name: &str, variable: &str, value: &str) -> String {
    if std::env::var_os(variable).is_some() { String::new() } else { format!(" {name} {value}") }
}
