//! Values of every type: half of them edges, half random.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

pub struct Kind {
    /// The two columns of this kind are named by it, with `_a` and `_b`.
    pub name: &'static str,
    pub ty: &'static str,
    /// Separated by `|`.
    edges: &'static str,
    random: fn(&mut StdRng) -> String,
}

const fn kind(
    name: &'static str,
    ty: &'static str,
    random: fn(&mut StdRng) -> String,
    edges: &'static str,
) -> Kind {
    Kind { name, ty, edges, random }
}

const MOMENTS: &str = "2026-03-08 02:30:00|2026-03-07 02:30:00|2026-03-08 07:00:00|2026-11-01 01:30:00|\
    2026-11-01 05:30:00|2026-11-01 06:30:00|2018-11-04 00:00:00|2018-11-04 12:00:00|2018-02-18 02:30:00|\
    2026-04-04 14:45:00|2026-10-04 02:15:00|2024-02-29 12:00:00|2026-01-31 00:00:00.5|1970-01-01 00:00:00|\
    1969-12-31 23:59:59.999999|1850-06-01 00:00:01|0001-01-02 00:00:00|9999-12-30 23:59:59.999999";

pub const KINDS: &[Kind] = &[
    kind("i2", "smallint", |rng| digits(rng, 3, 0), "0|1|-1|2|7|32767|-32768"),
    kind("i4", "integer", |rng| digits(rng, 6, 0), "0|1|-1|2|-3|16777217|2147483647|-2147483648"),
    kind(
        "i8",
        "bigint",
        |rng| digits(rng, 17, 0),
        "0|1|-1|2|9007199254740993|9223372036854775807|-9223372036854775808",
    ),
    kind("small", "integer", |rng| rng.random_range(-4..14).to_string(), "0|1|-1|2|3|-2|28|40"),
    kind(
        "money",
        "numeric(12,2)",
        |rng| digits(rng, 10, 2),
        "0|1|-1|0.5|-2.5|0.05|0.01|10000|9999999999.99|-9999999999.99",
    ),
    kind("rate", "numeric(9,6)", |rng| digits(rng, 3, 6), "0|1|0.000001|0.0001|-0.005|1.005|999.999999"),
    kind(
        "wide",
        "numeric(36,10)",
        |rng| digits(rng, 26, 10),
        "0|1|-0.5|0.0000000001|99999999999999999999999999.9999999999",
    ),
    kind(
        "num",
        "numeric",
        |rng| {
            let places = rng.random_range(0..24);
            digits(rng, 30, places)
        },
        "0|0.000|1|1.0|1.00|-1|2.5|-0.5|0.0049|9999|10000|0.0001|0.99995|1e45|1e-45|9223372036854775807.5",
    ),
    kind(
        "f4",
        "real",
        |rng| format!("{}e{}", digits(rng, 4, 4), rng.random_range(-8..10)),
        "0|-0|1|0.1|0.5|2.5|-1.5|16777216|2147483648|3.4e38|1e-45|1234565|NaN|Infinity|-Infinity",
    ),
    kind(
        "f8",
        "double precision",
        |rng| format!("{}e{}", digits(rng, 9, 9), rng.random_range(-12..14)),
        "0|-0|1|0.1|0.5|2.5|-1.5|1e15|1e23|9223372036854775808|1.7e308|5e-324|1e-5|NaN|Infinity|-Infinity",
    ),
    kind("factor", "double precision", |rng| digits(rng, 2, 3), "0|1|-1|0.5|1.5|3|7|0.1"),
    kind("flag", "boolean", |rng| rng.random::<bool>().to_string(), "true|false"),
    kind(
        "word",
        "text",
        |rng| word(rng, "aaabbB  ,%_1éÉ日"),
        "|a|aa|aaa|,|a,b,,c| a b |ß Straße|İıſǅǆ|ΟΔΟΣ ᾀᾳ ŉ|o'neil mc-x 1st|½a x²y ٣a|😀é|e\u{301}x|\t a\n|12|true",
    ),
    kind(
        "mask",
        "text",
        |rng| word(rng, "aab%%%__B,É"),
        "|%|_|%%|a%|%a|%a%a|\\%%|%\\_%|a\\a|%\\\\|%,%%|ς%|i%",
    ),
    kind(
        "day",
        "date",
        date,
        "2024-02-29|2026-01-31|2021-01-03|2018-12-31|2018-11-04|1970-01-01|0001-01-01|9999-12-31",
    ),
    kind("clock", "time", clock, "00:00:00|12:00:00|23:59:59.999999|00:00:00.5"),
    kind("wall", "timestamp", |rng| format!("{} {}", date(rng), clock(rng)), MOMENTS),
    kind("instant", "timestamptz", |rng| format!("{} {}", date(rng), clock(rng)), MOMENTS),
    kind(
        "span",
        "text",
        |rng| format!("{} mons {} days {}", digits(rng, 2, 0), digits(rng, 3, 0), clock(rng)),
        "0 days|1 day|24 hours|-1 day|1 month|30 days|1 year -1 mon|-1 days +02:00|1 week 90 minutes|-00:00:00.25|\
         -1 years 3 days -100:30:00|1500 milliseconds 2 secs",
    ),
    kind(
        "figure",
        "text",
        |rng| digits(rng, 5, 0),
        "1| 12 |+5|-0|1.50|.5|5.|1e3|2147483648|1,5||x|1e400|- 1",
    ),
    kind("truth", "text", |rng| rng.random::<bool>().to_string(), "t|NO| on |0|2||maybe"),
    kind("iso", "text", date, "2026-02-30|2024-02-29| 2026-01-05 |2026-13-01|2026-03-08"),
    kind(
        "stamp",
        "text",
        |rng| format!("{} {}", date(rng), clock(rng)),
        "2026-03-08 02:30:00|2026-11-01 01:30:00.1234565|2026-01-01 25:00:00.0|2026-11-01T01:30:00",
    ),
];

impl Kind {
    pub fn sample(&self, rng: &mut StdRng) -> String {
        match rng.random_range(0..16) {
            0 => "NULL".to_owned(),
            1..8 => (self.random)(rng),
            _ => self.edges.split('|').collect::<Vec<_>>().choose(rng).unwrap().to_string(),
        }
    }
}

fn digits(rng: &mut StdRng, whole_max: usize, places: usize) -> String {
    let (whole, sign) = (rng.random_range(1..=whole_max), if rng.random_bool(0.3) { "-" } else { "" });
    let mut run = |count| (0..count).map(|_| rng.random_range('0'..='9')).collect::<String>();
    format!("{sign}{}{}{}", run(whole), if places > 0 { "." } else { "" }, run(places))
}

fn word(rng: &mut StdRng, letters: &str) -> String {
    let letters: Vec<_> = letters.chars().collect();
    (0..rng.random_range(0..7)).map(|_| letters.choose(rng).unwrap()).collect()
}

fn date(rng: &mut StdRng) -> String {
    format!(
        "{}-{:02}-{:02}",
        rng.random_range(1960..2060),
        rng.random_range(1..=12),
        rng.random_range(1..=28)
    )
}

fn clock(rng: &mut StdRng) -> String {
    let [hour, minute, second, micros] = [24, 60, 60, 1_000_000].map(|end| rng.random_range(0..end));
    format!("{hour:02}:{minute:02}:{second:02}.{micros:06}")
}
