use std::sync::Arc;

use arrow_array::{
    builder::{Int32Builder, ListBuilder, MapBuilder, StringBuilder},
    *,
};
use arrow_schema::Field;
use parquet::{
    data_type::{ByteArrayType, DataType, FixedLenByteArrayType, Int32Type, Int64Type, Int96, Int96Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};

use super::{Loaded, Site, array, file_of};
use crate::assert_mentions;

/// Reads a file whose one column, `a`, is declared and stored just so.
fn stored<T: DataType>(declared: &str, values: &[T::T], options: &str) -> Loaded {
    let schema = parse_message_type(&format!("message m {{ required {declared}; }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    Site::with(&file.into_inner().unwrap()).load(options, 2).unwrap()
}

fn fixed(declared: &str, bytes: &[u8]) -> Vec<String> {
    let declared = format!("fixed_len_byte_array({}) a ({declared})", bytes.len());
    stored::<FixedLenByteArrayType>(&declared, &[bytes.to_vec().into()], "").rows
}

#[test]
fn numbers_are_exact() {
    assert_eq!(stored::<Int32Type>("int32 a (UINT_32)", &[-1], "").rows, ["4294967295"]);
    assert_eq!(stored::<Int64Type>("int64 a (UINT_64)", &[-1], "").rows, ["18446744073709551615"]);
    assert_eq!(stored::<Int64Type>("int64 a (DECIMAL(18,3))", &[-5], "").rows, ["-0.005"]);
    assert_eq!(fixed("DECIMAL(5,2)", &[0xff, 0xff, 0x85]), ["-1.23"]);
    assert_eq!(fixed("FLOAT16", &[0x00, 0xc1]), ["-2.5"]);
    let two_to_160 = [&[1][..], &[0; 20]].concat().into();
    assert_eq!(
        stored::<ByteArrayType>("binary a (DECIMAL(90,4))", &[two_to_160], "").rows,
        ["146150163733090291820368483271628301965593254.2976"]
    );
    let loaded = stored::<Int32Type>("int32 a (DECIMAL(3,1))", &[999, 5, 1000], "");
    assert_eq!(loaded.rows, ["99.9", "0.5"]);
    assert_mentions(&loaded.bad[0], &["events.parquet row 3: column a", "1000", "numeric(3,1)"]);
}

#[test]
fn bytes_are_bytea_unless_text_is_asked_for() {
    let values = [b"ok".to_vec().into(), vec![0xff, 0x00].into()];
    assert_eq!(stored::<ByteArrayType>("binary a", &values, "").rows, ["\\x6f6b", "\\xff00"]);
    for (declared, options) in [("binary a", "columns: { a: text }"), ("binary a (STRING)", "")] {
        let loaded = stored::<ByteArrayType>(declared, &values, options);
        assert_eq!(loaded.rows, ["ok"]);
        assert_eq!(loaded.bad, ["events.parquet row 2: column a: \\xff00 is not UTF-8"]);
    }
    assert_eq!(fixed("UUID", &[0xab; 16]), ["abababab-abab-abab-abab-abababababab"]);
    assert_eq!(fixed("INTERVAL", &[14, 0, 0, 0, 3, 0, 0, 0, 0xe9, 3, 0, 0]), ["P14M3DT1.001S"]);
}

#[test]
fn nanoseconds_are_cut_only_on_request() {
    let read = |options| stored::<Int64Type>("int64 a (TIMESTAMP(NANOS,true))", &[1000, -1], options);
    assert_eq!(read("").rows, ["1970-01-01 00:00:00.000001+00"]);
    assert_mentions(&read("").bad[0], &["row 2", "59.999999999", "timestamps: truncate"]);
    assert_eq!(read("timestamps: truncate").rows[1], "1969-12-31 23:59:59.999999+00");
    assert_eq!(read("columns: { a: text }").rows[1], "1969-12-31 23:59:59.999999999+00");
}

#[test]
fn times_keep_their_range() {
    let mut late = Int96::new();
    late.set_data(1000, 0, 5_373_484);
    assert_eq!(stored::<Int96Type>("int96 a", &[late], "").rows, ["9999-12-31 00:00:00.000001+00"]);
    let loaded = stored::<Int32Type>("int32 a (TIME(MILLIS,false))", &[1500, -1], "");
    assert_eq!((loaded.rows, loaded.bad.len()), (vec!["00:00:01.5".to_owned()], 1));
    assert_eq!(stored::<Int64Type>("int64 a (TIMESTAMP(MILLIS,false))", &[i64::MAX], "").bad.len(), 1);
    assert_eq!(stored::<Int32Type>("int32 a (DATE)", &[i32::MAX, i32::MIN], "").bad.len(), 2);
}

#[test]
fn nested_values_are_json() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), ListBuilder::new(StringBuilder::new()));
    map.keys().append_value(7);
    map.values().append_value([Some("a\"b"), None]);
    map.append(true).unwrap();
    map.append(false).unwrap();
    let member = |name, it: ArrayRef| (Arc::new(Field::new(name, it.data_type().clone(), true)), it);
    let point = StructArray::from(vec![
        member("n", array(UInt64Array::from(vec![Some(u64::MAX), None]))),
        member("at", array(TimestampNanosecondArray::from(vec![1, 0]))),
    ]);
    let file = file_of(vec![("m", array(map.finish())), ("p", array(point))], WriterProperties::builder());
    assert_eq!(
        Site::with(&file).load("", 9).unwrap().rows,
        [
            r#"{"7":["a\"b",null]}|{"n":18446744073709551615,"at":"1970-01-01T00:00:00.000000001"}"#,
            r#"null|{"n":null,"at":"1970-01-01T00:00:00"}"#
        ]
    );
}

#[test]
fn columns_are_picked_and_typed() {
    let kinds: DictionaryArray<types::Int8Type> = ["x", "x"].into_iter().collect();
    let columns = vec![
        ("id", array(Int64Array::from(vec![1, 70_000]))),
        ("kind", array(kinds)),
        ("day", array(StringArray::from(vec!["2026-01-02"; 2]))),
    ];
    let site = Site::with(&file_of(columns, WriterProperties::builder()));
    assert_eq!(site.load("columns: [kind, id]", 9).unwrap().rows, ["x|1", "x|70000"]);
    let loaded = site.load("columns: { day: date, id: smallint, kind: auto }", 9).unwrap();
    assert_eq!(
        format!("{:?} {:?}", loaded.types, loaded.rows),
        r#"[Date, SmallInt, Text] ["2026-01-02|1|x"]"#
    );
    assert_mentions(&loaded.bad[0], &["row 2", "70000", "smallint"]);
    assert_mentions(site.load("columns: [knd]", 9).unwrap_err().describe("job"), &["`knd`", "kind"]);
}
