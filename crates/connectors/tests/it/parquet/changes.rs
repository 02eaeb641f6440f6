use arrow_array::Int64Array;
use batchline_api::Planned;
use parquet::file::properties::WriterProperties;

use super::{Reader, Site, array, file_of, now};
use crate::assert_mentions;

/// In row groups of three.
fn file(ids: &[i64]) -> Vec<u8> {
    let layout = WriterProperties::builder().set_max_row_group_row_count(Some(3));
    file_of(vec![("id", array(Int64Array::from(ids.to_vec())))], layout)
}

#[test]
fn a_change_in_mid_run_is_noticed() {
    // The second leaves the footer as it was.
    for changed in [&[1, 2, 9, 10][..], &[1, 3, 9]] {
        let site = Site::with(&file(&[1, 2, 9]));
        let reader = site.open("", 10).unwrap();
        let chunks = reader.split(None).unwrap();
        site.put(&file(changed));
        assert_mentions(reader.read(&chunks).unwrap_err().describe("job"), &["events.parquet", "changed"]);
    }
}

#[test]
fn a_restart_takes_a_correction_only_where_nothing_was_written() {
    let site = Site::with(&file(&[1, 2, 9, 4, 5, 6]));
    let reader = site.open("", 3).unwrap();
    let chunks = reader.split(None).unwrap().into_iter().zip([true, false]);
    let plan: Vec<_> = chunks.map(|(chunk, committed)| Planned { chunk, committed }).collect();
    assert_eq!(now(reader.source.revise(&reader.cx, &reader.spec, &plan)), Ok(None));
    let revise = |ids: &[i64]| {
        site.put(&file(ids));
        now(site.open("", 3)?.source.revise(&reader.cx, &reader.spec, &plan))
    };
    for changed in [&[1, 3, 9, 4, 5, 6][..], &[1, 2]] {
        assert_mentions(revise(changed).unwrap_err().describe("job"), &["rows 1-3", "already written"]);
    }
    let revision = revise(&[1, 2, 9, 40, 5]).unwrap().unwrap();
    assert_eq!(revision.plan, plan[..1]);
    let reader = Reader { spec: revision.spec, ..site.open("", 3).unwrap() };
    assert_eq!(reader.read(&reader.split(revision.cursor).unwrap()).unwrap().rows, ["40", "5"]);
}
