//! Mutates sound files. `FUZZ_SECONDS` makes it run for that long, and `FUZZ_SEED` says where to begin.

use std::{path::Path, time::Instant};

use batchline_api::Result;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    Reader, folder_with,
    properties::well_formed,
    streams::{gzip, utf16, zstd},
    write,
};

const QUICK_CASES: u64 = 300;
const OPTIONS: [&str; 5] =
    ["", "names: [a, b, c]", "encoding: sjis", "record_limit: 100B", "encoding: iso-2022-jp, skip_lines: 1"];

fn mutate(random: &mut StdRng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.random_range(1..5) {
        let at = random.random_range(0..=bytes.len());
        let end = random.random_range(at..=bytes.len().min(at + 80));
        match random.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            3 | 4 if at < bytes.len() => bytes[at] ^= 1 << random.random_range(0..8),
            _ => bytes.insert(at, *b"\"\",;\t\r\n \0\x1b\xff\\[]{}".choose(random).unwrap()),
        }
    }
    bytes
}

#[test]
fn no_mutation_panics_or_depends_on_the_split() {
    fuzz(Reader::new, |random| (format!("a,b,c\n{}", well_formed(random)), OPTIONS.choose(random).unwrap()));
}

/// `reader` takes what [`Reader::new`] does. `sample` gives a sound file, and the options to read it with.
pub fn fuzz(
    reader: impl Fn(&Path, &str, usize, usize) -> Result<Reader>,
    sample: impl Fn(&mut StdRng) -> (String, &'static str),
) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, seconds) = (setting("FUZZ_SEED").unwrap_or(0), setting("FUZZ_SECONDS"));
    let (dir, began, mut cases, mut rows) = (folder_with(""), Instant::now(), 0, 0);
    while seconds.map_or(cases < QUICK_CASES, |seconds| began.elapsed().as_secs() < seconds) {
        let seed = first + cases;
        let random = &mut StdRng::seed_from_u64(seed);
        let (text, options) = sample(random);
        let (chunk_rows, read_bytes) = (random.random_range(1..9), random.random_range(1..130));
        let load = |bytes: &[u8], chunk_rows, read_bytes| {
            write(&dir, bytes);
            reader(dir.path(), options, chunk_rows, read_bytes)?.load()
        };
        let sound = if random.random_ratio(1, 5) {
            utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)
        } else {
            text.into_bytes()
        };
        let bytes = mutate(random, sound);
        let serial = load(&bytes, usize::MAX, 1 << 16);
        assert_eq!(load(&bytes, chunk_rows, read_bytes), serial, "seed {seed}");
        let packed = if random.random() { gzip(&bytes) } else { zstd(&bytes) };
        assert_eq!(load(&packed, chunk_rows, read_bytes), serial, "seed {seed}");

        // An archive that is still known for one either fails or gives the same rows.
        let damaged = [&packed[..4], &mutate(random, packed[4..].to_vec())].concat();
        if let Some(loaded) = load(&damaged, chunk_rows, read_bytes).ok().filter(|it| it.failure.is_none()) {
            assert_eq!(Ok(loaded), serial, "seed {seed}");
        }
        rows += serial.map_or(0, |loaded| loaded.rows.len() as u64);
        cases += 1;
    }
    println!("{cases} cases, {rows} rows");
    assert!(rows > cases, "only {rows} rows were readable");
}
