//! Where a job's rows come from. Every source holds the same records.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use mongodb::bson::{Bson, doc};

use super::job::Stores;
use crate::support::csv;

pub const ROWS: u64 = 1200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Csv,
    Gzip,
    /// Split by its key.
    Table,
    /// A table whose chunks are carried.
    Snapshot,
    Collection,
    /// Two servers, each of which says how many pages it has.
    Pages,
    /// One server, whose pages each name the next.
    Cursor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A table cannot hold such an amount, and has a negative one in its place.
    NoNumber,
    Negative,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub id: u64,
    pub cents: u64,
    pub flaw: Option<Flaw>,
    pub is_void: bool,
}

impl Record {
    /// `number` counts from 1.
    pub fn new(number: u64, id: u64, units: u64) -> Record {
        let flaw = match number % 190 {
            60 => Some(Flaw::NoNumber),
            151 => Some(Flaw::Negative),
            _ => None,
        };
        Record { id, cents: units * 100 + 25, flaw, is_void: number.is_multiple_of(23) }
    }

    pub fn amount(self) -> String {
        let spoiler = self.flaw.map_or("", |flaw| if flaw == Flaw::Negative { "-" } else { "x" });
        format!("{spoiler}{}", money(self.cents))
    }

    pub fn status(self) -> &'static str {
        if self.is_void { "void" } else { "paid" }
    }
}

pub fn fee_of(cents: u64) -> u64 {
    (cents * 29 + 500) / 1000
}

pub fn money(cents: u64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

impl Source {
    /// What goes under `read`.
    pub fn reader(self) -> &'static str {
        match self {
            Source::Csv => "csv: { use: inbox, path: in.csv, columns: { id: integer, amount: 'numeric(8,2)' } }",
            Source::Gzip => "csv: { use: inbox, path: in.csv.gz, columns: { id: integer, amount: 'numeric(8,2)' } }",
            Source::Table => "postgres: { table: source }",
            Source::Snapshot => "postgres: { table: source, where: pass_row(line), snapshot: true }",
            Source::Collection => {
                "mongodb: { collection: source, columns: { id: integer, amount: 'numeric(8,2)', status: text } }"
            }
            Source::Pages => {
                "http: { use: [a, b], path: /pages, items: /items, paginate: { page: page, from: 1, pages: /pages },
                         columns: { id: integer, amount: 'numeric(8,2)', status: text } }"
            }
            Source::Cursor => {
                "http: { use: api, path: /pages, items: /items, paginate: { cursor: page, next: /next },
                         columns: { id: integer, amount: 'numeric(8,2)', status: text } }"
            }
        }
    }

    pub async fn fill(self, stores: &Stores, record: impl Fn(u64) -> Record) {
        let records = (1..=ROWS).map(|number| (number, record(number)));
        let line = |it: Record| format!("{},{},{}", it.id, it.amount(), it.status());
        let text = || csv("id,amount,status", ROWS, |number| line(record(number))).into_bytes();
        match self {
            Source::Csv => stores.write_input("in.csv", text()),
            Source::Gzip => {
                let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
                gzip.write_all(&text()).unwrap();
                stores.write_input("in.csv.gz", gzip.finish().unwrap());
            }
            Source::Table | Source::Snapshot => {
                let row = |(line, it): (u64, Record)| {
                    format!("({line}, {}, {}, '{}')", it.id, it.amount().replace('x', "-"), it.status())
                };
                let create = "CREATE TABLE source (line integer PRIMARY KEY, id integer, amount numeric(8, 2), status text)";
                let rows = records.map(row).collect::<Vec<_>>().join(",");
                stores.site.sql(&format!("{create}; INSERT INTO source VALUES {rows}")).await;
            }
            Source::Collection => {
                let documents = records.map(|(line, it)| {
                    let amount = it.amount().parse().map_or(Bson::String(it.amount()), Bson::Decimal128);
                    doc! { "_id": line as i64, "id": it.id as i32, "amount": amount, "status": it.status() }
                });
                stores.mongo().collection("source").insert_many(documents).await.unwrap();
                stores.flush_mongo().await;
            }
            Source::Pages | Source::Cursor => {}
        }
    }
}
