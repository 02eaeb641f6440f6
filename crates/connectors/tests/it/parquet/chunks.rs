use arrow_array::{Int64Array, ListArray, StringArray, types::Int32Type};
use parquet::{
    basic::{Compression, Encoding},
    file::properties::{WriterProperties, WriterVersion},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Site, array, file_of};
use crate::assert_mentions;

/// A file in some layout, with the rows that it holds.
fn sample(random: &mut StdRng, rows: usize) -> (Vec<u8>, Vec<String>) {
    let names: Vec<_> = (0..rows)
        .map(|_| random.random_bool(0.8).then(|| format!("n{}", random.random_range(0..500))))
        .collect();
    let mut list = |_| Some((0..random.random_range(0..4)).map(Some).collect::<Vec<_>>());
    let lists: Vec<_> = (0..rows).map(&mut list).collect();
    let line = |id: usize| {
        format!("{id}|{}|{}", names[id].as_deref().unwrap_or("null"), serde_json::json!(lists[id]))
    };
    let expected = (0..rows).map(line).collect();
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(Default::default())];
    let layout = WriterProperties::builder()
        .set_writer_version(if random.random() {
            WriterVersion::PARQUET_1_0
        } else {
            WriterVersion::PARQUET_2_0
        })
        .set_dictionary_enabled(random.random())
        .set_dictionary_page_size_limit(random.random_range(100..8000))
        .set_compression(codecs[random.random_range(0..3)])
        .set_write_batch_size(random.random_range(5..50))
        .set_data_page_size_limit(random.random_range(50..3000))
        .set_max_row_group_row_count(Some(random.random_range(rows / 2..rows * 2)));
    let columns = vec![
        ("id", array(Int64Array::from_iter_values(0..rows as i64))),
        ("name", array(StringArray::from(names))),
        ("list", array(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    ];
    (file_of(columns, layout), expected)
}

#[test]
fn any_chunk_size_and_cursor_give_the_rows_of_the_file() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let (file, expected) = sample(&mut random, 9000);
        let site = Site::with(&file);
        for chunk_rows in [random.random_range(20..200), random.random_range(2000..5000), 50_000] {
            assert!(site.load("", chunk_rows).unwrap().rows == expected, "seed {seed}, chunk {chunk_rows}");
        }
        let reader = site.open("", 3000).unwrap();
        for from in [1, random.random_range(2..8990), 8999] {
            let rest = reader.read(&reader.split(Some(from.into())).unwrap()).unwrap();
            assert!(rest.rows == expected[from..], "seed {seed}, from {from}");
        }
    }
}

#[test]
fn wide_rows_make_short_chunks() {
    let wide = StringArray::from_iter_values(std::iter::repeat_n("x".repeat(1 << 20), 2));
    let keys = arrow_array::Int8Array::from(vec![0; 200]);
    let column = array(arrow_array::DictionaryArray::new(keys, array(wide)));
    let layout = WriterProperties::builder().set_dictionary_page_size_limit(8 << 20);
    let chunks =
        Site::with(&file_of(vec![("a", column)], layout)).open("", 50_000).unwrap().split(None).unwrap();
    assert!(chunks.iter().all(|chunk| chunk.rows <= 64));
    assert_eq!(chunks.iter().map(|chunk| chunk.rows).sum::<u64>(), 200);
}

#[test]
fn a_damaged_file_fails_by_name() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(150, |it| it.parse().unwrap());
    let (site, mut refused) = (Site::new(), 0);
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let (whole, _) = sample(&mut random, 60);
        for round in 0..rounds {
            let (mut file, at) = (whole.clone(), random.random_range(0..whole.len() - 5));
            match round % 8 {
                0 => file.truncate(at),
                1 | 2 => file[at..at + 5].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 0x07]),
                3 | 4 => file[at] ^= 1 << random.random_range(0..8),
                _ => file[at] = random.random(),
            }
            site.put(&file);
            if let Err(failure) = site.load("", 1000) {
                assert!(
                    !failure.message.contains("cannot be decoded"),
                    "a panic at seed {seed}, round {round}"
                );
                assert_mentions(failure.describe("job"), &["events.parquet"]);
                refused += 1;
            }
        }
    }
    assert!(refused > rounds * 2);
}

#[test]
fn a_footer_nested_without_end_is_refused() {
    // A list of 100,000 schema elements, each with a name and one child.
    let mut footer = vec![0x29, 0xfc, 0xa0, 0x8d, 0x06];
    footer.extend([0x48, 1, b'a', 0x15, 2, 0].repeat(100_000));
    footer.push(0);
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_mentions(Site::with(&file).load("", 9).unwrap_err().message, &["nested more than 64"]);
}

/// Its first page begins at byte 4.
fn one_column(ids: Int64Array, codec: Compression, encoding: Encoding) -> Vec<u8> {
    let layout = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
    file_of(vec![("id", array(ids))], layout.set_compression(codec))
}

#[test]
fn a_page_is_not_unpacked_past_its_claim() {
    let mut file = one_column(vec![0; 1000].into(), Compression::BROTLI(Default::default()), Encoding::PLAIN);
    assert_eq!(Site::with(&file).load("", 1000).unwrap().rows.len(), 1000);
    // The high byte of its uncompressed size.
    file[8] = 1;
    assert_mentions(Site::with(&file).load("", 1000).unwrap_err().message, &["more than it claims"]);
}

#[test]
fn an_empty_run_of_deltas_gives_only_nulls() {
    let file = |id| one_column(vec![id; 3].into(), Compression::UNCOMPRESSED, Encoding::DELTA_BINARY_PACKED);
    assert_eq!(Site::with(&file(None)).load("", 9).unwrap().rows, ["null"; 3]);
    let mut file = file(Some(7));
    // Blocks of 256 in four parts, and three values.
    let head = file.windows(4).position(|it| it == [0x80, 2, 4, 3]).unwrap();
    file[head + 3] = 0;
    let message = Site::with(&file).load("", 9).unwrap_err().message;
    assert!(message.contains("damaged") && !message.contains("cannot be decoded"), "{message}");
}
