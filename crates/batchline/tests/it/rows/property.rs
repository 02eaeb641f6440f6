//! Whatever the chunks, slots, limits and kills, a load gives what one pass over the rows gives.
//!
//! `ROWS_SEED` is the first seed, and `ROWS_CASES` says how many are tried.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{before_insert, rejects_of, site_with, with_fault};
use crate::support::{Output, Site, load_job};

const MOMENTS: [&str; 5] = ["before_read", "before_commit", "after_commit", "before_report", "before_ack"];
/// What follows the id in a row that is bad. The last is so only where the table has its trigger.
const FLAWS: [&str; 12] = [
    "1.00,1",
    "1.00,1,\"ok\"x",
    "1..0,1,ok",
    "1.00,-1,ok",
    "1.00,0,ok",
    "1.00,77,ok",
    "950.00,1,ok",
    "1.00,1,much too long",
    "1.00,1,orphan",
    "1.00,1,o\0k",
    "1.00,40000,ok",
    "1.00,88,ok",
];

/// What a serial load makes of the input.
#[derive(Default)]
struct Oracle {
    keys: HashSet<u32>,
    table: Vec<String>,
    /// Each with its place, and its text in the file.
    rejects: Vec<(String, String)>,
    filtered: u64,
    cents: u64,
}

/// Writes the files, and judges each row as it is made.
fn make_input(site: &Site, rng: &mut StdRng, is_keyed: bool, flaws: &[&str]) -> Oracle {
    let (mut oracle, mut last_id) = (Oracle::default(), 0);
    let (flawed, repeated) = (rng.random_range(0.0..0.3), rng.random_range(0.0..0.2));
    for file in 0..rng.random_range(1..=3) {
        let (name, mut text) = (format!("part-{file}.csv"), "id,amount,qty,tag\n".to_owned());
        for number in 2..rng.random_range(3..100) {
            last_id += 1;
            let id = if rng.random_bool(repeated) { rng.random_range(1..=last_id) } else { last_id };
            let (cents, qty) = (rng.random_range(0..90_000), rng.random_range(1..50));
            let mut line = format!("{id},{}.{:02},{qty},ok", cents / 100, cents % 100);
            let place = format!("{name} line {number}");
            if rng.random_bool(flawed) {
                line = format!("{id},{}", flaws.choose(rng).unwrap());
                oracle.rejects.push((place, line.clone()));
            } else if rng.random_bool(0.1) {
                line = line.replace("ok", "void");
                oracle.filtered += 1;
            } else if is_keyed && !oracle.keys.insert(id) {
                oracle.rejects.push((place, line.clone()));
            } else {
                oracle.table.push(format!("{}|{}", line.replace(',', "|"), 100 / qty));
                oracle.cents += cents;
            }
            text = text + &line + "\n";
        }
        site.write(&name, text);
    }
    oracle.table.sort();
    oracle
}

/// Runs and restarts until the job completes, raising the limit no further than to `bad`.
async fn see_through(site: &Site, rng: &mut StdRng, mut limit: u64, bad: u64, seed: u64) -> Output {
    let (mut command, mut kills) = ("run job.yaml".to_owned(), rng.random_range(0..=3));
    loop {
        let fault = format!("{}:{}:kill", MOMENTS.choose(rng).unwrap(), rng.random_range(1..8));
        let arguments = format!("{command} --json --slots {}", rng.random_range(1..=6));
        let output = with_fault(site, &arguments, if kills > 0 { &fault } else { "" }).await;
        match output.code {
            None if output.stderr.contains("fault fired") => kills -= 1,
            Some(0 | 4) if limit == bad => return output,
            Some(1) if limit < bad && output.stderr.contains("correct the row") => {
                let [.., written, skipped] = output.counts("load");
                assert!(skipped <= limit, "seed {seed}: {output:?}");
                assert_eq!(site.row("SELECT count(*) FROM t").await, written.to_string(), "seed {seed}");
                limit = *[bad, bad, (bad - 1).max(limit + 1), (limit + bad).div_ceil(2)].choose(rng).unwrap();
            }
            _ => panic!("seed {seed}, with a limit of {limit} for {bad} bad rows: {output:?}"),
        }
        command = format!("restart 1 --skip-limit {limit}");
    }
}

async fn check(seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (is_keyed, has_trigger) = (rng.random_bool(0.7), rng.random_bool(0.3));
    let tables = format!(
        "CREATE TABLE tags (tag text PRIMARY KEY); INSERT INTO tags VALUES ('ok');
        CREATE TABLE t (id int {}, amount numeric(8,2) CHECK (amount < 900), qty smallint,
            tag varchar(8) REFERENCES tags, share int); {}",
        if is_keyed { "PRIMARY KEY" } else { "" },
        if has_trigger { before_insert("IF NEW.qty = 88 THEN RAISE 'no'; END IF") } else { String::new() },
    );
    let site = site_with(&tables, "", "").await;
    let oracle = make_input(&site, rng, is_keyed, &FLAWS[..FLAWS.len() - usize::from(!has_trigger)]);
    let (written, bad) = (oracle.table.len() as u64, oracle.rejects.len() as u64);
    let limit = *[0, rng.random_range(0..=bad), bad.saturating_sub(1), bad].choose(rng).unwrap();
    // Under a limit of 0 no repeated key is tolerated, so order has to be asked for.
    let is_ordered = (is_keyed && limit == 0) || rng.random_bool(0.2);
    let job = load_job(&[
        "process: [filter: tag <> 'void', require: qty >= 0, set: { share: 100 / qty }]",
        "totals: { amount: sum(amount), risky: max(1 / (qty - 77)) }",
        &format!("chunk: {}", [1, 2, 5, 13, 40, 1000].choose(rng).unwrap()),
        &format!("skip: {{ limit: {limit} }}"),
        if is_ordered { "ordered: true" } else { "" },
    ]);
    site.write(
        "job.yaml",
        job.replace("in.csv", "'part-*.csv', columns: { amount: 'numeric(8,2)', qty: integer }"),
    );

    let output = see_through(&site, rng, limit, bad, seed).await;
    let counts = [written + oracle.filtered + bad, oracle.filtered, written, bad];
    assert_eq!(output.counts("load"), counts, "seed {seed}");
    let total = (written > 0).then(|| format!("{}.{:02}", oracle.cents / 100, oracle.cents % 100));
    assert_eq!(output.step("load")["totals"]["amount"].as_str(), total.as_deref(), "seed {seed}");
    let mut table = site.sql("TABLE t").await;
    table.sort();
    assert_eq!(table, oracle.table, "seed {seed}");
    let rejects = rejects_of(&site, output.json()["execution"].as_u64().unwrap()).await;
    let shown = rejects.iter().map(|reject| {
        assert_eq!(reject["state"], "skipped", "seed {seed}");
        let fields =
            ["id", "amount", "qty", "tag"].map(|name| reject["row"][name].as_str().unwrap_or_default());
        let text = reject["text"].as_str().map_or_else(|| fields.join(","), str::to_owned);
        (reject["place"].as_str().unwrap().to_owned(), text)
    });
    assert_eq!(shown.collect::<Vec<_>>(), oracle.rejects, "seed {seed}");
}

#[tokio::test]
async fn any_load_gives_the_table_rejects_and_counts_of_a_serial_one() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first: u64 = setting("ROWS_SEED", 1);
    stream::iter(first..first + setting("ROWS_CASES", 4)).for_each_concurrent(3, check).await;
}
