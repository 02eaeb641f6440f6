use futures::StreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    Reader, folder_with, now,
    streams::{gzip, utf16, zstd},
    write,
};

const NAMED: &str = "names: [a, b, c], delimiter: ','";

fn jumble<T: Copy>(random: &mut StdRng, pieces: &[T], most: usize) -> Vec<T> {
    (0..random.random_range(0..=most)).map(|_| *pieces.choose(random).unwrap()).collect()
}

pub fn well_formed(random: &mut StdRng) -> String {
    let mut text = String::new();
    for id in 0..random.random_range(1..40) {
        text += &id.to_string();
        for _ in 0..2 {
            let most = *[0, 3, 90].choose(random).unwrap();
            let quoted =
                jumble(random, &["a", "é", "가", " ", ",", "\"\"", "\n", "\r\n", "\r"], most).concat();
            let plain = jumble(random, &["a", "é", " ", "5\"", "x\"\""], most).concat();
            text += &if random.random() { format!(",\"{quoted}\"") } else { format!(",{plain}") };
        }
        text += ["\n", "\r\n", "\r", "\r\r\n", "\n\n"].choose(random).unwrap();
    }
    if random.random() { text.trim_end_matches(['\r', '\n']).to_owned() } else { text }
}

#[test]
fn well_formed_files_read_as_the_csv_crate_reads_them() {
    let dir = folder_with("");
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let text = well_formed(random);
        match seed % 5 {
            0 => write(&dir, gzip(&text)),
            1 => write(&dir, text.as_bytes().chunks(100).flat_map(zstd).collect::<Vec<_>>()),
            2 => write(&dir, utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
            _ => write(&dir, &text),
        }
        let (chunk_rows, read_bytes) = (random.random_range(1..12), random.random_range(1..200));
        let reader = Reader::new(dir.path(), NAMED, chunk_rows, read_bytes).unwrap();
        let ours = reader.load().unwrap().rows.into_iter();
        let ours: Vec<Vec<_>> =
            ours.map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect();
        let peer = ::csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
        let theirs: Vec<Vec<String>> = peer.into_deserialize().map(Result::unwrap).collect();
        assert_eq!(ours, theirs, "seed {seed}");

        let spec = reader.spec().unwrap();
        let (chunks, _) = reader.split(&spec, None);
        assert!(chunks.iter().rev().skip(1).all(|(chunk, _)| chunk.rows == chunk_rows as u64), "seed {seed}");
        let at = random.random_range(0..chunks.len());
        let rested_after = random.random_range(0..=2 * chunks.len());
        now(reader.source.split(&reader.cx, spec.clone(), None).take(rested_after).count());
        assert_eq!(reader.split(&spec, Some(chunks[at].1.clone())).0, chunks[at + 1..], "seed {seed}");
        let later = reader.read(&spec, chunks[at + 1..].iter().map(|(chunk, _)| chunk)).unwrap();
        assert_eq!(later.rows.len(), ours.len().saturating_sub((at + 1) * chunk_rows), "seed {seed}");
    }
}

#[test]
fn any_bytes_give_one_result_however_they_are_split() {
    let pieces: [&[u8]; 16] = [
        b"a",
        b"12",
        b",",
        b",",
        b";",
        b"|",
        b"\"",
        b",\"x\",",
        b"\n",
        b"\n",
        b"\r",
        b" ",
        b"\xff",
        b"\x83",
        b"\0",
        "가".as_bytes(),
    ];
    let (dir, mut rows) = (folder_with(""), 0);
    for seed in 0..1000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let pieces = jumble(random, &pieces, 20).into_iter().chain([&b"1,2,3\n"[..]]).collect::<Vec<_>>();
        write(&dir, jumble(random, &pieces, 200).concat());
        let options = ["", NAMED, "encoding: sjis, skip_lines: 1", "delimiter: ' '"].choose(random).unwrap();
        let load = |chunk_rows, read_bytes| Reader::new(dir.path(), options, chunk_rows, read_bytes)?.load();
        let serial = load(usize::MAX, 1 << 20);
        assert_eq!(load(random.random_range(1..9), random.random_range(1..130)), serial, "seed {seed}");
        rows += serial.map_or(0, |loaded| loaded.rows.len());
    }
    assert!(rows > 1000, "only {rows} rows were readable");
}
