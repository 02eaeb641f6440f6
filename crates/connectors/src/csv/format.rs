use arrow_schema::Schema;
use batchline_api::{
    Column, Cx, Node, Result, Rows, Setup, Sifted, Source, Type, values::spelling::Spelling, with_spelling,
};

use super::{
    header::{self, Shape},
    options::Options,
    read,
    scan::{Stop, scan},
};
use crate::text::{
    self, Format, Head, Inspected, Piece, READ_BYTES, Scanned, Settings, Span, Stretch, columns,
};

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    reader_with_read_size(options, setup, READ_BYTES)
}

/// A [`reader`] that splits with reads of `read_bytes`, which changes nothing but its speed.
pub fn reader_with_read_size(
    options: &Node,
    setup: &Setup<'_>,
    read_bytes: usize,
) -> Result<Box<dyn Source>> {
    let options: Options = options.read()?;
    let Options { encoding, allow_empty, record_limit, .. } = options;
    let (resource, path) = (options.resource.clone(), options.path.clone());
    let settings = Settings { resource, path, encoding, allow_empty, record_limit, read_bytes };
    text::source(Csv(options), settings, setup)
}

struct Csv(Options);

impl Format for Csv {
    type Shape = Shape;

    const LONG_RECORD_ADVICE: &str = "look for a quote in it that is never closed";

    fn inspect(&self, head: &Head<'_>) -> Result<Inspected<Shape>> {
        header::inspect(head, &self.0)
    }

    #[inline]
    fn scan(&self, shape: &Shape, stretch: Stretch<'_>, mut visit: impl FnMut(Span) -> bool) -> Scanned {
        let rest =
            scan::<false>(stretch.bytes, shape.dialect, stretch.is_last, |record| visit(record.span()));
        let may_close_later = rest.stop == Stop::InQuotes && !stretch.is_last;
        let fault = if may_close_later { None } else { rest.stop.fault(stretch.line) };
        Scanned { start: rest.start, lines: rest.lines, fault }
    }

    fn schema(&self, shape: &Shape) -> Schema {
        let fields = shape.names.iter().map(|name| {
            let spelling = Spelling {
                column: name.clone(),
                decimal: self.0.decimal,
                semicolons: shape.dialect.delimiter == b';',
                format: self.0.columns.get(name).and_then(|declared| declared.format.clone()),
            };
            with_spelling(Column::field(name, Type::Text), &spelling)
        });
        Schema::new(fields.collect::<Vec<_>>())
    }

    fn read(&self, _cx: &Cx, shape: &Shape, piece: &mut Piece<'_>) -> Result<Rows> {
        read::read(piece, shape, &self.schema(shape))
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        columns::decode(cx, &rows, |name| self.0.columns.get(name))
    }

    fn conflict(&self, old: &Shape, new: &Shape) -> Option<String> {
        ((&old.names, old.dialect.delimiter) != (&new.names, new.dialect.delimiter)).then(|| {
            let message = "the columns have changed, and rows were already written under the old ones";
            format!("{message} (they were {}; they are {})", old.names.join(", "), new.names.join(", "))
        })
    }

    fn width(&self, shape: &Shape) -> usize {
        shape.width
    }
}
