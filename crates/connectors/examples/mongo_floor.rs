//! The least time in which the driver loads a collection: `mongo_floor URL DATABASE COLLECTION FILE [BATCH]`.
//!
//! FILE is a CSV of worked-out settlements with no header, as Postgres's `COPY ... (FORMAT csv)` writes it:
//! `id, store_id, customer, amount, fee, currency, paid_at, memo`. Each line becomes a document of a long, an int,
//! a string, two decimals, a string, a date (cut to milliseconds) and a string. An empty memo is null. `id` stays a
//! plain field, and `_id` is a rising ObjectId.
//!
//! All that is done before the clock starts. Then two streams insert a half each, unordered, BATCH documents at a
//! time, with the URL's write concern. Prints the seconds that they took.

use std::{error::Error, time::Instant};

use batchline_api::{Zone, values::time::parse_timestamptz};
use bson::{DateTime, Decimal128, RawBson, RawDocumentBuf, oid::ObjectId, rawdoc};
use mongodb::Client;

const BATCH: usize = 10_000;

type Settlement = (i64, i32, String, String, String, String, String, Option<String>);

fn document(row: Settlement) -> Result<RawDocumentBuf, Box<dyn Error>> {
    let (id, store_id, customer, amount, fee, currency, paid_at, memo) = row;
    let micros =
        parse_timestamptz(&paid_at, &Zone::default()).map_err(|_| format!("{paid_at:?} is not a time"))?;
    let (amount, fee): (Decimal128, Decimal128) = (amount.parse()?, fee.parse()?);
    Ok(rawdoc! {
        "_id": ObjectId::new(),
        "id": id,
        "store_id": store_id,
        "customer": customer,
        "amount": amount,
        "fee": fee,
        "currency": currency,
        "paid_at": DateTime::from_millis(micros.div_euclid(1000)),
        "memo": memo.map_or(RawBson::Null, RawBson::String),
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, database, collection, file, rest @ ..] = arguments.as_slice() else {
        return Err("usage: mongo_floor URL DATABASE COLLECTION FILE [BATCH]".into());
    };
    let batch = rest.first().map_or(Ok(BATCH), |batch| batch.parse())?.max(1);
    let mut rows = csv::ReaderBuilder::new().has_headers(false).from_path(file)?;
    let mut lower = rows.deserialize().map(|row| document(row?)).collect::<Result<Vec<_>, _>>()?;
    let upper = lower.split_off(lower.len() / 2);
    let database = Client::with_uri_str(url).await?.database(database);
    database.run_command(bson::doc! { "ping": 1 }).await?;

    let began = Instant::now();
    let streams = [lower, upper].map(|half| {
        let collection = database.collection::<RawDocumentBuf>(collection);
        tokio::spawn(async move {
            for documents in half.chunks(batch) {
                collection.insert_many(documents).ordered(false).await?;
            }
            // Handed back so that it is freed after the clock stops.
            mongodb::error::Result::Ok(half)
        })
    });
    let mut inserted = Vec::new();
    for stream in streams {
        inserted.push(stream.await??);
    }
    println!("{:.3}", began.elapsed().as_secs_f64());
    Ok(())
}
