//! A prefix in an S3 bucket, which stands for a folder.

use std::{
    error::Error as _,
    fmt, panic,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use batchline_api::{Failure, Result};
use object_store::{
    ClientConfigKey, Error, ObjectStore, RetryConfig, RetryError,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    client::{HttpError, SpawnedReqwestConnector},
    path::Path,
};
use tokio::runtime::{Builder, Handle, Runtime};

/// Drives every bucket's connections, which must go on while a task's own thread blocks.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("s3").enable_all().build());

/// The step's own `retry` does the patient part.
const RETRIES: usize = 2;
const REQUEST_TIME_MAX: &str = "5m";

/// Cheap to clone.
#[derive(Clone)]
pub struct Bucket {
    pub(super) s3: Arc<AmazonS3>,
    prefix: Path,
    runtime: Handle,
}

/// The client's own form would show its settings.
impl fmt::Debug for Bucket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Bucket").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

impl Bucket {
    pub(super) fn new(settings: AmazonS3Builder, prefix: Path) -> Result<Bucket> {
        let runtime = RUNTIME.as_ref().map(|runtime| runtime.handle().clone());
        let runtime = runtime.map_err(|error| Failure::fatal(format!("cannot start a thread: {error}")))?;
        let retry_timeout = Duration::from_secs(30);
        let built = settings
            .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout, ..RetryConfig::default() })
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIME_MAX)
            .with_http_connector(SpawnedReqwestConnector::new(runtime.clone()))
            .build();
        // The library's message may quote a setting.
        let s3 = built.map_err(|_| {
            Failure::fatal("the settings for S3 are incomplete or malformed")
                .advise("check the `AWS_` variables: a key's id needs its secret, and the reverse")
        })?;
        Ok(Bucket { s3: Arc::new(s3), prefix, runtime })
    }

    /// The whole bucket: address it by [`Bucket::key`]. Its futures may be awaited, or given to [`Bucket::wait`].
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.s3.clone()
    }

    /// The same, for multipart uploads that are known by their id.
    pub fn s3(&self) -> &Arc<AmazonS3> {
        &self.s3
    }

    /// The key of a path that is relative to the root. It cannot lead out of the prefix.
    pub fn key(&self, path: &str) -> Result<Path> {
        super::folder::check_stays(path)?;
        let parts = self.prefix.as_ref().split('/').chain(path.split('/'));
        let parts: Vec<_> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
        Path::parse(parts.join("/")).map_err(|_| {
            Failure::fatal(format!("the path {path:?} cannot be an object's key"))
                .advise("leave control characters out of it")
        })
    }

    /// Blocks until `future` is done. Any thread may call it, within a runtime or not.
    pub fn wait<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        // A thread that is within a runtime may not enter another.
        let done = thread::scope(|scope| scope.spawn(|| self.runtime.block_on(future)).join());
        done.unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    /// `action` is like ``read `a.csv` ``. Of a reply only its status and code are shown: the rest may quote a key.
    pub fn failure(&self, action: &str, error: &Error) -> Failure {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        let reply = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
        let status = reply.and_then(RetryError::status).map(|status| status.as_u16());
        let code = reply.and_then(RetryError::body).and_then(code_in).unwrap_or_default();
        let reason = match (status, causes().find_map(|cause| cause.downcast_ref::<HttpError>())) {
            (Some(status), _) => format!("S3 answered {status} {code}").trim_end().to_owned(),
            (None, Some(_)) => format!("no answer from S3: {}", causes().last().unwrap_or(error)),
            (None, None) => causes().last().unwrap_or(error).to_string(),
        };
        let message = format!("cannot {action}: {reason}");
        let is_misplaced = reason.contains("incorrectly configured region");
        let advice = match (status, code) {
            (_, "NoSuchBucket") => "create the bucket, or correct the resource's `root`",
            (_, "AuthorizationHeaderMalformed" | "PermanentRedirect") => REGION,
            _ if is_misplaced => REGION,
            (Some(401 | 403), _) | (_, "InvalidToken") => ACCESS,
            // A delete is refused within a reply that succeeds.
            _ if reason.contains("code: AccessDenied") => ACCESS,
            (_, "KeyTooLongError" | "InvalidBucketName" | "EntityTooLarge") | (Some(501), _) => {
                "keep within what the store allows"
            }
            _ if causes().any(|cause| cause.is::<object_store::path::Error>()) => "rename that object",
            (None, _) => {
                return Failure::transient(message).advise("check the resource's `endpoint` and credentials");
            }
            _ => return Failure::transient(message),
        };
        Failure::fatal(message).advise(advice)
    }
}

const ACCESS: &str =
    "check the resource's credentials, and let them list, get, put and delete under its `root`";
const REGION: &str = "set the resource's `region` to the bucket's";

fn code_in(body: &str) -> Option<&str> {
    let code = body.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(code)
}
