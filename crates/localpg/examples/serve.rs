//! `serve FOLDER PORT [NAME=VALUE]...` runs a Postgres on loopback until standard input closes.
//!
//! Once the server is ready it prints two lines: the URL, and the path of the matching `psql`.

use std::{env, error::Error, io};

use batchline_localpg::{Cluster, Durability, Listen};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, port, settings @ ..] = arguments.as_slice() else {
        return Err("usage: serve FOLDER PORT [NAME=VALUE]...".into());
    };
    let cluster = Cluster::init(folder.as_ref(), Listen::Loopback(port.parse()?), Durability::Durable)?;
    cluster.start(&settings.iter().map(String::as_str).collect::<Vec<_>>())?;
    println!("{}\n{}", cluster.url("postgres"), cluster.psql("postgres").get_program().display());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(cluster.stop()?)
}
