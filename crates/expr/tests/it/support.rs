use std::sync::Arc;

use arrow_array::{StringArray, UInt32Array};
use batchline_api::{
    Column, Component, Cx, Located, Node, Processor, Registry, Resources, Result, Rows, Scope, Setup, Sifted,
    Type, Zone, convert, type_of,
};
use batchline_expr::{Sql, register};

pub fn located(text: &str) -> Located<String> {
    Located { value: text.to_owned(), line: 7 }
}

pub fn with_setup<T>(f: impl FnOnce(&Setup<'_>) -> T) -> T {
    f(&Setup { resources: &Resources::default(), known: None })
}

/// Each column is its name, its type and its values, in which `NULL` is null.
pub fn rows<S: AsRef<str>>(columns: &[(&str, &str, &[S])]) -> Rows {
    let origin = UInt32Array::from_iter_values(0..columns[0].2.len() as u32);
    let columns = columns.iter().map(|(name, ty, values)| {
        let texts: StringArray =
            values.iter().map(|it| Some(it.as_ref()).filter(|it| *it != "NULL")).collect();
        let ty: Type = ty.parse().unwrap();
        let converted = convert::from_text(&texts, ty, &Zone::default(), None);
        assert_eq!(converted.misfits, []);
        (Arc::new(Column::field(name, ty)), converted.array)
    });
    Rows::from_columns(origin, columns).unwrap()
}

pub fn build(kind: &str, options: &str) -> Result<Box<dyn Processor>> {
    let mut registry = Registry::new(Arc::new(Sql));
    register(&mut registry);
    let component = Component { kind: kind.to_owned(), line: 1, options: Node::parse(options)? };
    with_setup(|setup| registry.processor(&component, setup))
}

pub async fn process(kind: &str, options: &str, rows: &Rows) -> Result<Sifted> {
    build(kind, options)?.process(&Cx::detached(Scope::default()), rows.clone()).await
}

/// Sets the column `result`.
pub async fn compute(expression: &str, cx: &Cx, rows: &Rows) -> Result<Sifted> {
    build("set", &format!("result: '{}'", expression.replace('\'', "''")))?.process(cx, rows.clone()).await
}

pub fn column(rows: &Rows, name: &str) -> Column {
    let (index, field) = rows.batch.schema_ref().fields().find(name).unwrap();
    Column { ty: type_of(field).unwrap(), array: rows.batch.column(index).clone() }
}

pub fn texts(rows: &Rows, name: &str) -> Vec<String> {
    let texts = convert::to_text(&column(rows, name), &Zone::default());
    texts.iter().map(|text| text.unwrap_or("NULL").to_owned()).collect()
}

pub fn names(rows: &Rows) -> Vec<&str> {
    rows.batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
}
