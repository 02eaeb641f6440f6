use batchline_model::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`Failure`] that repository errors convert into.
#[derive(Debug)]
pub struct Error(pub Failure);

impl Error {
    pub fn stale() -> Error {
        Error(Failure::lost("this attempt no longer owns its task"))
    }

    pub fn no_execution(id: i64) -> Error {
        Error(Failure::invalid(format!("there is no execution {id}")).advise("`batchline list` shows them"))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        Error(failure)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Error {
        let (passing, cause) = match &error {
            sqlx::Error::Database(error) => {
                let class = error.code().map(|code| code.chars().take(2).collect::<String>());
                // Connection, read-only after a failover, rollback, resources, shutdown, system.
                (
                    matches!(class.as_deref(), Some("08" | "25" | "40" | "53" | "57" | "58")),
                    error.message().to_owned(),
                )
            }
            sqlx::Error::Io(error) => (true, error.to_string()),
            sqlx::Error::PoolTimedOut => (true, "no connection could be made in time".to_owned()),
            sqlx::Error::PoolClosed | sqlx::Error::Protocol(_) => (true, error.to_string()),
            _ => (false, error.to_string()),
        };
        let message = format!("the job repository failed: {cause}");
        Error(if passing { Failure::transient(message) } else { Failure::fatal(message) })
    }
}

impl From<Error> for tonic::Status {
    fn from(Error(failure): Error) -> tonic::Status {
        batchline_proto::Failure::into_status(failure)
    }
}
