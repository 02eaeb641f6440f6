//! Brings the load's gate to a target that has no triggers: a proxy that holds each write until it has a ticket.

use std::{io, net::Ipv4Addr};

use sqlx::{Connection, PgConnection};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::POLL;

/// A port that leads to `server`. A request that holds any of `writes` waits at the gate in `database`.
pub async fn route(server: u16, writes: &'static [&str], database: &str) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (port, database) = (listener.local_addr().unwrap().port(), database.to_owned());
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(relay(near, server, writes, database.clone()));
        }
    });
    port
}

/// A write is delivered even if its sender has died meanwhile, as one that is already on the network is.
async fn relay(mut near: TcpStream, server: u16, writes: &[&str], database: String) -> io::Result<()> {
    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((mut requests, mut to_near), (mut replies, mut to_far)) = (near.split(), far.split());
    let forward = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            let request = String::from_utf8_lossy(&buffer[..length]);
            if writes.iter().any(|write| request.contains(write)) {
                pass(database.clone(), "SELECT pass(1)").await;
            }
            to_far.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        forwarded = forward => forwarded,
        replied = tokio::io::copy(&mut replies, &mut to_near) => replied.map(drop),
    }
}

/// Runs a query that waits at a gate, and again if the gate's server goes down.
pub async fn pass(database: String, query: &'static str) {
    while try_to_pass(&database, query).await.is_err() {
        tokio::time::sleep(POLL).await;
    }
}

async fn try_to_pass(database: &str, query: &'static str) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(database).await?;
    sqlx::raw_sql(query).execute(&mut connection).await?;
    connection.close().await
}
