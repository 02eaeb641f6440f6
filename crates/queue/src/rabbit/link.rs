//! One connection to the broker, made again when needed, and the wording of its failures.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use lapin::{
    Channel, Connection, ConnectionProperties, ErrorKind,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    tcp::OwnedTLSConfig,
    types::{AMQPValue, FieldTable, ShortString},
    uri::{AMQPScheme, AMQPUri},
};
use tokio::sync::Mutex;

use crate::Error;

pub(super) const DEADLINE: Duration = Duration::from_secs(5);
/// With the broker's default of a minute, a cut connection would hold its deliveries for two.
const HEARTBEAT_SECONDS: u16 = 10;

/// Why an exchange with the broker failed.
pub(super) type Fault = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Link {
    uri: AMQPUri,
    authority: Option<String>,
    name: &'static str,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Link {
    pub fn new(url: &str, authority: Option<&str>, name: &'static str) -> Result<Self, Error> {
        // The parser's own message may quote the password.
        let mut uri: AMQPUri = url.parse().map_err(|_| Error {
            message: "the broker's URL is not of the form amqp://USER:PASSWORD@HOST:PORT/VHOST".into(),
            refusal: true,
        })?;
        if authority.is_some() && uri.scheme != AMQPScheme::AMQPS {
            let message = "an authority is given for the broker, but its URL does not begin with amqps://";
            return Err(Error { message: message.into(), refusal: true });
        }
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        Ok(Self { uri, authority: authority.map(str::to_owned), name, connection: Mutex::default() })
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, Fault> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = current.as_ref().filter(|connection| connection.status().connected()) {
            return Ok(connection.clone());
        }
        let properties = ConnectionProperties::default().with_connection_name(self.name.into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: self.authority.clone() };
        let runtime = lapin::runtime::default_runtime()?;
        let connection =
            Connection::connect_uri_with_config(self.uri.clone(), properties, tls, runtime).await?;
        Ok(current.insert(Arc::new(connection)).clone())
    }

    /// Runs one exchange with the broker under the deadline. `action` completes "cannot ... the broker".
    pub async fn attempt<T>(
        &self,
        action: impl Display,
        exchange: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Error> {
        let silence = |_| Err(format!("no answer within {} s", DEADLINE.as_secs()).into());
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(silence).map_err(|fault| {
            let (host, port) = (&self.uri.authority.host, self.uri.authority.port);
            let refusal = fault.downcast_ref().is_some_and(is_refusal);
            let advice = match refusal {
                true if fault.downcast_ref().is_some_and(is_of_tls) => " (in the TLS handshake)",
                true => " (check the URL's user, password and virtual host)",
                false => "",
            };
            Error {
                message: format!("cannot {action} the broker at {host}:{port}: {fault}{advice}"),
                refusal,
            }
        })
    }
}

fn is_refusal(error: &lapin::Error) -> bool {
    match error.kind() {
        ErrorKind::ProtocolError(error) => matches!(
            error.kind(),
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
                | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)
        ),
        _ => is_of_tls(error),
    }
}

fn is_of_tls(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::IOError(error) if error.kind() == io::ErrorKind::InvalidData)
}

/// Makes the queue if it is missing.
pub(super) async fn declare(channel: &Channel, queue: &str) -> Result<lapin::Queue, Fault> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    // RabbitMQ 4 drops a message after 20 deliveries unless told otherwise, and 3 has no value for "never".
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
    let name = ShortString::try_new(queue)?;
    Ok(channel.queue_declare(name, QueueDeclareOptions::durable(), arguments).await?)
}
