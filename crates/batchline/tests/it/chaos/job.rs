//! The jobs that are put through faults. A connector joins as a `Source` or a `Target`, and a line of `VARIANTS`.

use mongodb::bson::doc;

use super::{
    files::{Buckets, Shape},
    gate,
    outcome::Outcome,
    source::{ROWS, Source},
    target::Target,
};
use crate::{calls, support::Site};

/// Too high to hold a job back.
pub const HIGH_RATE: &str = "100000/s";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub name: &'static str,
    pub source: Source,
    pub target: Target,
    /// The target's rate limit is lowered while the load runs.
    pub is_limited: bool,
    /// Each row's fee comes from a call.
    pub is_enriched: bool,
    /// Its files, in and out, are in a bucket.
    pub is_on_s3: bool,
}

pub const VARIANTS: &[Variant] = &[
    Variant::new("append", Source::Csv, Target::NoKey),
    Variant::new("keyed", Source::Csv, Target::Keyed),
    Variant::new("table", Source::Table, Target::NoKey),
    Variant::new("snapshot", Source::Snapshot, Target::NoKey),
    Variant::new("upsert", Source::Csv, Target::Upsert),
    Variant::new("table-upsert", Source::Table, Target::Upsert),
    Variant::new("debit", Source::Csv, Target::Debit),
    Variant::new("pair", Source::Csv, Target::Pair),
    Variant::new("mongo-read", Source::Collection, Target::NoKey),
    Variant::new("mongo-insert", Source::Csv, Target::Documents),
    Variant::new("mongo-upsert", Source::Csv, Target::DocumentUpsert),
    Variant::new("table-mongo", Source::Table, Target::Documents),
    Variant::new("limit", Source::Csv, Target::NoKey).limited(),
    Variant::new("limit-upsert", Source::Table, Target::Upsert).limited(),
    Variant::new("limit-mongo", Source::Csv, Target::Documents).limited(),
    Variant::new("http-pages", Source::Pages, Target::NoKey),
    Variant::new("http-cursor", Source::Cursor, Target::Upsert),
    Variant::new("http-enrich", Source::Csv, Target::Keyed).enriched(),
    Variant::new("http-pipeline", Source::Pages, Target::Upsert).enriched(),
    Variant::new("gzip", Source::Gzip, Target::NoKey),
    Variant::new("file", Source::Csv, Target::File(Shape::Csv)),
    Variant::new("parts", Source::Csv, Target::File(Shape::Parts)),
    Variant::new("parquet", Source::Csv, Target::File(Shape::Parquet)),
    Variant::new("s3-file", Source::Csv, Target::File(Shape::Csv)).on_s3(),
    Variant::new("s3-parts", Source::Gzip, Target::File(Shape::Parts)).on_s3(),
];

impl Variant {
    const fn new(name: &'static str, source: Source, target: Target) -> Variant {
        Variant { name, source, target, is_limited: false, is_enriched: false, is_on_s3: false }
    }

    const fn limited(self) -> Variant {
        Variant { is_limited: true, ..self }
    }

    const fn enriched(self) -> Variant {
        Variant { is_enriched: true, ..self }
    }

    const fn on_s3(self) -> Variant {
        Variant { is_on_s3: true, ..self }
    }

    pub fn named(name: &str) -> Variant {
        let names: Vec<_> = VARIANTS.iter().map(|variant| variant.name).collect();
        let found = VARIANTS.iter().find(|variant| variant.name == name);
        *found.unwrap_or_else(|| panic!("no variant is named {name:?}: choose from {}", names.join(", ")))
    }

    pub fn needs_mongo(self) -> bool {
        self.source == Source::Collection || self.target.is_mongo()
    }

    pub fn needs_api(self) -> bool {
        self.is_enriched || self.target.is_file() || matches!(self.source, Source::Pages | Source::Cursor)
    }

    /// The resource that is written to.
    pub fn resource(self) -> &'static str {
        if self.target.is_mongo() { "archive" } else { "shop" }
    }
}

/// A run's own folder and databases. The site's holds the gates, whatever the target is.
pub struct Stores {
    pub site: Site,
    pub mongo: Option<mongodb::Database>,
    pub buckets: Option<Buckets>,
}

impl Stores {
    pub fn mongo(&self) -> &mongodb::Database {
        self.mongo.as_ref().expect("a variant that needs MongoDB")
    }

    /// So that what the harness put there outlives a crash.
    pub async fn flush_mongo(&self) {
        self.mongo().client().database("admin").run_command(doc! { "fsync": 1 }).await.unwrap();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub variant: Variant,
    pub staged: bool,
}

impl Job {
    pub async fn install(self, stores: &Stores, chunk: u32, expected: Option<&Outcome>) {
        let Variant { source, target, .. } = self.variant;
        stores
            .site
            .sql(&format!("CREATE TABLE audit (written bigint, fees numeric); {}", gate::SCHEMA))
            .await;
        source.fill(stores, |number| target.record(number)).await;
        target.create(stores).await;
        stores.site.write("batchline.yaml", self.resources(stores));
        stores.site.write("job.yaml", self.text(chunk, expected));
    }

    fn resources(self, stores: &Stores) -> String {
        let mut resources = serde_json::json!({
            "shop": { "postgres": { "url": "${SHOP_URL}" } },
        });
        if let Some(mongo) = &stores.mongo {
            resources["archive"]["mongodb"] =
                serde_json::json!({ "url": "${MONGO_URL}", "database": mongo.name() });
        }
        if self.variant.needs_api() {
            for (name, url) in [("api", "${API_URL}"), ("a", "${API_URL}/a"), ("b", "${API_URL}/b")] {
                resources[name] =
                    calls::resource(url, serde_json::json!({ "concurrency": 6, "requests": "2000/s" }));
            }
        }
        if self.variant.is_limited {
            resources[self.variant.resource()]["limit"]["rows"] = HIGH_RATE.into();
        }
        let [inbox, outbox] = stores.folders();
        format!("resources: {{ inbox: {inbox}, outbox: {outbox}, {}\n", &resources.to_string()[1..])
    }

    /// The skip limits are just what `expected` took, so a skip that is counted twice fails the step.
    fn text(self, chunk: u32, expected: Option<&Outcome>) -> String {
        let limits = |step, chunk| {
            let limit = expected.map_or(ROWS.into(), |expected| expected.step(step)["skipped"].clone());
            format!("chunk: {chunk}, skip: {{ limit: {limit} }}")
        };
        let (reader, writer) = (self.variant.source.reader(), self.variant.target.writer());
        let (first, input) = match self.staged {
            true => {
                let write = "write: { stage: rows }, totals: { amounts: sum(amount) }";
                let limits = limits("stage", 4 * chunk);
                (format!("- {{ name: stage, read: {{ {reader} }}, {write}, {limits} }}"), "stage: rows")
            }
            false => (String::new(), reader),
        };
        let fee = match self.variant.is_enriched {
            true => {
                "http: { use: api, path: '/fees/{amount}', set: { fee: /fee } },
                 set: { fee: 'CAST(fee AS numeric(8, 2))' }"
            }
            // A file refuses no row and has no gate, so about one row of each chunk makes a call that waits at one.
            false if self.variant.target.is_file() => &format!(
                "require: amount >= 0,
                 set: {{ fee: 'round(amount * 0.029, 2)', turn: 'CASE WHEN id % {chunk} = 1 THEN id END' }},
                 http: {{ use: api, path: '/gate/{{turn}}', set: {{ passed: /passed }}, not_found: keep }}"
            ),
            false => "set: { fee: 'round(amount * 0.029, 2)' }",
        };
        format!(
            "job: chaos
steps:
  {first}
  - {{ name: load, read: {{ {input} }}, write: {writer}, {},
      process: [ filter: status <> 'void', {fee}, select: [id, amount, fee] ],
      totals: {{ fees: sum(fee), largest: max(amount) }} }}
  - {{ name: audit, sql: {{ run: 'INSERT INTO audit SELECT :load.written, :load.fees FROM pass_audit()' }} }}
  - {{ name: last, sql: {{ run: 'SELECT passed FROM pass_last() passed' }} }}
",
            limits("load", chunk)
        )
    }
}
