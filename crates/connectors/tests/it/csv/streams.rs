//! Compressed files, and encodings that do not keep ASCII as it is.

use std::{fmt::Write as _, io::Write};

use batchline_api::{Kind, Planned, Revision};
use flate2::{Compression, write::GzEncoder};
use futures::StreamExt;

use super::{Reader, assert_mentions, folder_with, load, now, rows, write};

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = ::zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

fn numbered(count: u32) -> String {
    (1..=count).fold("id,v\n".to_owned(), |mut text, id| {
        writeln!(text, "{id},{}", id.wrapping_mul(2_654_435_761)).unwrap();
        text
    })
}

#[test]
fn every_packing_gives_the_plain_rows() {
    let text = "id,名前\r\n1,\"山田\n太郎\"\r\n2,表\r\n";
    let (marked, (front, back)) = (format!("\u{feff}{text}"), text.as_bytes().split_at(4));
    let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
    for (bytes, options) in [
        (gzip(text), ""),
        (zstd(&marked), "encoding: cp1252"),
        ([gzip(front), gzip(""), gzip(back)].concat(), ""),
        ([skippable, zstd(front), zstd(back)].concat(), ""),
        (utf16(&marked, u16::to_le_bytes), ""),
        (utf16(&marked, u16::to_be_bytes), "encoding: utf-16le"),
        (utf16(text, u16::to_be_bytes), "encoding: utf-16be"),
        (gzip(utf16(&marked, u16::to_le_bytes)), ""),
        (encoding_rs::ISO_2022_JP.encode(text).0.into(), "encoding: iso-2022-jp"),
        (gzip(encoding_rs::SHIFT_JIS.encode(text).0), "encoding: shift_jis"),
    ] {
        assert_eq!(load(&bytes, options), load(text, ""), "{bytes:x?}");
    }
}

#[test]
fn half_a_utf16_character_is_one_bad_row() {
    let le = |text| utf16(text, u16::to_le_bytes);
    let loaded =
        load([le("\u{feff}id,v\n1,a"), vec![0, 0xd8], le("\n2,😀\n3,"), vec![b'c']].concat(), "").unwrap();
    assert_eq!(loaded.rows, rows(&[&["2", "😀"]]));
    assert_eq!(loaded.unreadable, ["1,a\\xff", "3,\\xff"]);
    assert_mentions(&loaded.bad[0], &["line 2", "not UTF-16LE"]);
}

#[test]
fn a_cut_or_damaged_archive_never_passes() {
    let text = numbered(20_000);
    for whole in [gzip(&text), zstd(&text)] {
        let failure_of = |bytes: &[u8]| match load(bytes, "") {
            Ok(loaded) => loaded.failure.expect("a failure"),
            Err(failure) => failure,
        };
        for length in [5, whole.len() * 9 / 10, whole.len() - 1] {
            let failure = failure_of(&whole[..length]);
            assert_eq!(failure.kind, Kind::Fatal);
            assert_mentions(failure, &["input.csv", "cut short"]);
        }
        let mut damaged = whole.clone();
        damaged[whole.len() - 2] ^= 1;
        assert_mentions(failure_of(&damaged), &["input.csv line ", "damaged"]);
        assert_mentions(failure_of(&[&whole[..], b"20001,and a row in plain text\n"].concat()), &["damaged"]);
    }
}

#[test]
fn a_record_that_unpacks_without_end_stops_at_the_limit() {
    let bomb = [zstd("id,v\n1,a\n2,b\n3,\""), zstd(vec![b'x'; 1 << 20]).repeat(100_000)].concat();
    let loaded = load(bomb, "record_limit: 1MiB").unwrap();
    assert_eq!(loaded.rows.len(), 2);
    assert_mentions(loaded.failure.unwrap(), &["input.csv line 4", "longer than 1 MiB", "record_limit"]);
}

#[test]
fn a_splitter_that_rested_goes_on_without_unpacking_the_start_again() {
    let (text, dir) = (numbered(30_000), folder_with(""));
    let mut packed = gzip(&text);
    write(&dir, &packed);
    let reader = Reader::new(dir.path(), "", 1000, 4096).unwrap();
    let spec = reader.spec().unwrap();
    let (chunks, _) = reader.split(&spec, None);
    assert_eq!(now(reader.source.split(&reader.cx, spec.clone(), None).take(20).count()), 20);

    // Only a reader that starts over can notice this.
    let path = dir.path().join("input.csv");
    let changed_at = path.metadata().unwrap().modified().unwrap();
    packed[..4].fill(0);
    write(&dir, &packed);
    std::fs::File::open(&path).unwrap().set_modified(changed_at).unwrap();
    let resume = || reader.split(&spec, Some(chunks[9].1.clone()));
    assert_eq!(resume(), (chunks[10..].to_vec(), None));
    assert_mentions(resume().1.unwrap(), &["damaged"]);
}

#[test]
fn a_stream_that_changes_in_mid_run_is_noticed() {
    let dir = folder_with(gzip("id,v\n1,a\n2,b\n"));
    let reader = Reader::new(dir.path(), "", 1, 64).unwrap();
    let spec = reader.spec().unwrap();
    let cursor = reader.split(&spec, None).0.remove(0).1;
    write(&dir, gzip("id,v\n1,z\n2,b\n"));
    std::fs::File::open(dir.path().join("input.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_mentions(reader.split(&spec, Some(cursor)).1.unwrap(), &["input.csv", "changed"]);
}

#[test]
fn a_corrected_stream_resumes_however_it_is_packed() {
    let dir = folder_with(gzip("id,v\n1,a\nx,b\n3,c\n"));
    let reader = Reader::new(dir.path(), "", 1, 64).unwrap();
    let spec = reader.spec().unwrap();
    let chunks = reader.split(&spec, None).0.into_iter().zip([true, false, true]);
    let plan: Vec<_> = chunks.map(|((chunk, _), committed)| Planned { chunk, committed }).collect();
    let revise = || now(reader.source.revise(&reader.cx, &spec, &plan));
    assert_eq!(revise(), Ok(None));

    let corrected = "\u{feff}id,v\n1,a\n2,bb\n2,b\n3,c\n4,d\n";
    for bytes in [gzip(corrected), zstd(corrected), utf16(corrected, u16::to_le_bytes), corrected.into()] {
        write(&dir, bytes);
        let Revision { spec, plan, cursor } = revise().unwrap().unwrap();
        let (later, _) = reader.split(&spec, cursor);
        let open = plan.iter().filter(|it| !it.committed).map(|it| &it.chunk);
        let remaining = reader.read(&spec, open.chain(later.iter().map(|it| &it.0))).unwrap().rows;
        assert_eq!(remaining, rows(&[&["2", "bb"], &["2", "b"], &["4", "d"]]));
    }
    write(&dir, gzip("id,v\n1,a\n2,b\n3,C\n4,d\n"));
    assert_mentions(revise().unwrap_err(), &["input.csv line 4", "already written"]);
}
