//! Drafts for each kind of source and target, which are then run.

use std::io::Write;

use batchline_testkit::Process;
use flate2::{Compression, write::GzEncoder};
use mongodb::bson::doc;

use super::{columns, draft_and_run, read};
use crate::support::{Output, Site};

const PAYMENTS: &str = "Payment ID,Amount,Paid At\n1,4.50,2026-01-02\n2,12.00,2026-01-03\n";

#[tokio::test]
async fn a_file_is_in_a_table_after_two_commands_with_no_database_of_ones_own() {
    let site = Site::new().await;
    site.write("payments.csv", PAYMENTS);
    let cli = async |arguments: &[&str]| {
        let mut command = site.command("");
        command.args(arguments).env_remove("BATCHLINE_DATABASE_URL");
        Output::of(&Process::spawn(command)).await
    };
    cli(&["init", "payments.csv", "--table", "payments"]).await.exits(2).says("add --create");
    let drafted = cli(&["init", "payments.csv", "--table", "payments", "--create"]).await.exits(0);
    assert!(!site.path(".batchline").exists());
    let next: Vec<_> = drafted.stdout.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(next, ["batchline", "run", "payments.yaml"]);
    cli(&next[1..]).await.exits(0);
    let shown =
        cli(&["db", "-XAtc", "SELECT sum(payment_id), sum(amount), max(paid_at) FROM payments"]).await;
    assert_eq!(shown.exits(0).stdout, "3|16.50|2026-01-03\n");
}

#[tokio::test]
async fn an_existing_table_gets_renames_drops_and_notes() {
    let site = Site::new().await;
    site.sql(
        "CREATE TABLE t (id int PRIMARY KEY, customer_id int, amount numeric(9,2), day date, address2 text,
             zip int, region text NOT NULL, made timestamptz NOT NULL DEFAULT now())",
    )
    .await;
    site.write(
        "in.csv",
        "ID,Customer,Ammount,Day,address1,zip\n1,7,1.005,31/01/2026,x,01067\n2,8,2,01/02/2026,y,1\n",
    );
    let drafted = site.cli("init in.csv --table t").await.exits(0);
    let notes = [
        r#""Ammount" goes to "amount", which is a guess"#,
        "3 digits after the point, which are rounded",
        r#""address1" is dropped"#,
        r#""zip" goes into integer, but "01067" would lose its leading zero"#,
        r#"t needs "region""#,
    ];
    let draft = read(&site, "in.yaml");
    for note in notes {
        assert!(drafted.stderr.contains(note) && draft.contains(note), "{note}\n{draft}");
    }
    assert!(draft.contains("# upsert: [id]") && !draft.contains("made"), "{draft}");
    site.sql("ALTER TABLE t DROP region, DROP made").await;
    site.cli("run in.yaml").await.exits(0);
    assert_eq!(site.sql("TABLE t ORDER BY 1").await, ["1|7|1.01|2026-01-31||1067", "2|8|2.00|2026-02-01||1"]);

    site.write("other.csv", "p,q\n1,2\n");
    site.cli("init other.csv --table t").await.exits(2).says("no column of the source is one of t");
    site.sql("CREATE TABLE payments ()").await;
    site.cli("init other.csv --table paymnts").await.exits(2).says("did you mean `payments`");
}

#[tokio::test]
async fn tables_and_files_go_both_ways() {
    let site = Site::new().await;
    site.sql(
        r#"CREATE TYPE mood AS ENUM ('ok');
           CREATE TABLE a (id int PRIMARY KEY, "Net: ""x""" numeric(9,2), code varchar(3), tags text[], m mood);
           INSERT INTO a VALUES (1, 4.5, '007', '{x}', 'ok')"#,
    )
    .await;
    draft_and_run(&site, "--from-table a --table b --create").await;
    let expected =
        ["id integer", "Net: \"x\" numeric(9,2)", "code character varying(3)", "tags text[]", "m text"];
    assert_eq!(columns(&site, "b").await, expected);
    draft_and_run(&site, "--from-table b --to out.parquet").await;
    draft_and_run(&site, "out.parquet --table c --create").await;
    assert_eq!(site.row("TABLE c").await, "1|4.50|007|{x}|ok");

    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(PAYMENTS.as_bytes()).unwrap();
    site.write("in.csv.gz", packed.finish().unwrap());
    draft_and_run(&site, "in.csv.gz --to out.jsonl").await;
    assert!(read(&site, "out.jsonl").starts_with(r#"{"Payment ID":1,"Amount":4.50,"Paid At":"2026-01-02"}"#));
}

#[tokio::test]
async fn names_from_the_data_stay_text() {
    let site = Site::new().await;
    let header = "\"a\"\"); DROP TABLE kept; --\",\"x: y\n#z\",null,Name,name,%,xmin,:day,order,größe";
    site.write("{a} [1].csv", format!("{header}\n1,2,3,4,5,6,7,8,9,\"1\n- drop: [x]\"\n"));
    site.sql("CREATE TABLE kept ()").await;
    let mut command = site.command("init --create -o job.yaml");
    command.args(["{a} [1].csv", "--table", "\"My: table\""]);
    Output::of(&Process::spawn(command)).await.exits(0);
    site.cli("run job.yaml").await.exits(0);
    let named = "a_drop_table_kept, x_y_z, \"null\", name, name_2, column_6, xmin_2, day, \"order\", größe";
    let row = site.row(&format!("SELECT {named} FROM \"My: table\" LEFT JOIN kept ON true")).await;
    assert_eq!(row, "1|2|3|4|5|6|7|8|9|1\n- drop: [x]");
}

#[tokio::test]
async fn files_as_people_save_them_work_or_name_the_flag() {
    let site = Site::new().await;
    site.write("excel.csv", b"Monthly report\r\n\r\nName;Betrag;Tag\r\nM\xfcller;1.234,50;31.01.2026\r\n");
    site.cli("init excel.csv --table t --create").await.exits(2).says("line 4").says("--encoding");
    draft_and_run(&site, "excel.csv --table t --create --encoding cp1252").await;
    assert_eq!(site.row("TABLE t").await, "Müller|1234.50|2026-01-31");

    site.write("twice.csv", "\u{feff}a,a\n1,2\n");
    site.cli("init twice.csv --table u --create").await.says("both named `a`").says("--names");
    draft_and_run(&site, "twice.csv --table u --create --names a,b --skip-lines 1").await;
    assert_eq!(site.row("SELECT a, b FROM u").await, "1|2");

    site.write("bare.csv", "1,Ann\n2,Bob\n3,Cy,extra\n");
    let drafted = site.cli("init bare.csv --table v --create").await.exits(0);
    drafted.says("the header looks like a row").says("1 of the rows cannot be read").says("bare.csv line 3");
}

#[tokio::test]
async fn nothing_is_replaced_untold_and_no_url_is_kept() {
    let site = Site::new().await;
    site.write("in.csv", PAYMENTS);
    site.write("in.yaml", "mine");
    site.cli("init in.csv --table t --create").await.exits(2).says("--force");
    assert_eq!(read(&site, "in.yaml"), "mine");

    let mut command = site.command("init in.csv --table t --create --force --json --database-url");
    command.arg(&site.url).env_remove("BATCHLINE_DATABASE_URL");
    let drafted = Output::of(&Process::spawn(command)).await.exits(0);
    assert_eq!(drafted.json()["next"], "batchline run in.yaml --database-url URL");
    assert_eq!(drafted.json()["text"], read(&site, "in.yaml"));
    assert!(!drafted.stdout.contains("://"));
    let refused = site.cli("init postgres://me:hunter2@localhost/shop --to out.csv").await.exits(2);
    assert!(!refused.stderr.contains("hunter2"));
}

#[tokio::test]
async fn the_draft_finds_its_file_from_another_folder_or_through_a_resource() {
    let site = Site::new().await;
    site.write("inbox/in.csv", PAYMENTS);
    site.write("jobs/.keep", "");
    site.cli("init inbox/in.csv --table t --create -o jobs/first.yaml").await.exits(0);
    site.cli("run jobs/first.yaml").await.exits(0);

    let database = "{ postgres: { url: '${BATCHLINE_DATABASE_URL}' } }";
    site.write(
        "batchline.yaml",
        format!("resources: {{ inbox: {{ files: {{ root: inbox }} }}, a: {database}, b: {database} }}"),
    );
    site.cli("init in.csv --table t").await.exits(2).says("--to-resource");
    draft_and_run(&site, "in.csv --table t --to-resource b").await;
    assert_eq!(site.row("SELECT count(*) FROM t").await, "4");
}

#[tokio::test]
async fn a_collection_is_loaded_whole() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let orders = database.collection("orders");
    orders.insert_one(doc! { "_id": "a", "address": { "city": "Oslo" } }).await.unwrap();
    draft_and_run(&site, "--from-collection orders --table t --create").await;
    assert_eq!(site.row("SELECT id, document #>> '{address,city}' FROM t").await, "\"a\"|Oslo");
}
