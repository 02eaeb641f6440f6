//! The `mongodb` reader.

mod fields;
mod filter;
mod range;

use std::sync::Arc;

use arrow_array::{ArrayRef, builder::StringBuilder, cast::AsArray};
use arrow_schema::Schema;
use batchline_api::{
    BadRow, Chunk, Column, Cut, Cx, Failure, Json, Located, Node, Partition, Read, Result, Rows, Setup,
    Sifted, Source, Survey, Type, Unreadable, async_trait, convert, from_json, is_unique_on, suggest,
    to_json, with_key_part,
};
use bson::{Bson, Document, RawBsonRef, RawDocumentBuf, doc};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use indexmap::IndexMap;
use mongodb::options::FindOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    fields::Field,
    filter::Filter,
    range::{Bound, Cutter, Range, id_of},
};
use super::{
    Store, check_collection,
    store::{Link, first_batch},
};
use crate::schema;

/// How many ids the splitter asks for at a time.
const PAGE_MIN: usize = 1000;
const PAGE_MAX: usize = 50_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `mongodb` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// The collection to read.
    collection: Located<String>,
    /// A query that the documents must match.
    filter: Option<Node>,
    /// Types by field: `name: type`, or `name: { type, path }`.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Option<schema::Either<String, fields::Declared>>>")]
    columns: IndexMap<String, Node>,
}

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let Options { resource, collection, filter, columns } = options.read()?;
    check_collection(&collection)?;
    let filter = filter.map(|node| Filter::parse(&node, setup)).transpose()?.unwrap_or_default();
    let declared =
        columns.iter().map(|(name, node)| Field::parse(name, node).map_err(|it| it.on_line(node.line)));
    let fields = if columns.is_empty() { Field::whole() } else { declared.collect::<Result<_>>()? };
    let store = Store::clone(&*setup.resources.get(resource.as_ref())?);
    Ok(Box::new(Reader { store, collection: collection.value, filter, fields }))
}

struct Reader {
    store: Store,
    collection: String,
    filter: Filter,
    fields: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    /// The highest `_id` when the step opened.
    last: Bound,
    ids: IdTypes,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum IdTypes {
    Numbers,
    Alike,
    /// Two ids may then have one text, as `1` and `"1"` have.
    Mixed,
}

impl IdTypes {
    fn between(first: RawBsonRef<'_>, last: RawBsonRef<'_>) -> IdTypes {
        let is_whole = |id| matches!(id, RawBsonRef::Int32(_) | RawBsonRef::Int64(_));
        match first.element_type() == last.element_type() {
            _ if is_whole(first) && is_whole(last) => IdTypes::Numbers,
            true => IdTypes::Alike,
            false => IdTypes::Mixed,
        }
    }

    fn stay_distinct_as(self, ty: Type) -> bool {
        self == IdTypes::Numbers && ty.is_integer() || self == IdTypes::Alike && ty == Type::Text
    }
}

fn in_order(direction: i32, projection: Option<Document>, limit: Option<usize>) -> FindOptions {
    let options = FindOptions::builder().sort(doc! { "_id": direction }).projection(projection);
    options.limit(limit.map(|limit| limit as i64)).allow_disk_use(true).build()
}

impl Reader {
    fn arrow_fields(&self, ids: IdTypes) -> impl Iterator<Item = arrow_schema::Field> {
        self.fields.iter().map(move |Field { name, path, ty }| {
            let field = Column::field(name, Type::Text);
            let stays_distinct = ty.is_none_or(|ty| ids.stay_distinct_as(ty));
            if path == &["_id"] && stays_distinct { with_key_part(field, 0, 1) } else { field }
        })
    }

    async fn check_exists(&self, link: &Link) -> Result<()> {
        let listed =
            link.run(doc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true }).await?;
        let named = |it: &Document| it.get_str("name").is_ok_and(|name| name == self.collection);
        match first_batch(&listed).find(|it| named(it)).and_then(|it| it.get_str("type").ok()) {
            Some("collection") => Ok(()),
            Some(kind) => {
                Err(Failure::fatal(format!("`{}` is a {kind}, which has no unique `_id`", self.collection))
                    .advise("read a plain collection"))
            }
            None => {
                Err(Failure::fatal(format!("{} has no collection `{}`", self.store.name(), self.collection))
                    .advise(suggest(
                        &self.collection,
                        first_batch(&listed).filter_map(|it| it.get_str("name").ok()),
                    )))
            }
        }
    }

    /// The cuts of the next page, and what is left of the range.
    async fn cut_page(
        &self,
        cx: &Cx,
        mut cutter: Cutter,
        rest: Range,
    ) -> Result<(Vec<Cut>, Option<(Cutter, Range)>)> {
        let (limit, mut cuts) = (cx.chunk_rows.clamp(PAGE_MIN, PAGE_MAX), Vec::new());
        let options = in_order(1, Some(doc! { "size": { "$bsonSize": "$$ROOT" } }), Some(limit));
        let query = rest.query(&self.filter.bind(&cx.scope)?)?;
        let page = self.store.link().await?.find(&self.collection, query, options).await?;
        let after = page.get(limit - 1).map(|entry| Bound::of(id_of(entry)));
        page.into_iter().for_each(|entry| cutter.add(entry, &mut cuts));
        if after.is_none() {
            cutter.close(&mut cuts);
        }
        Ok((cuts, after.is_some().then_some((cutter, Range { after, ..rest }))))
    }

    /// The top-level fields that the columns need, or `None` for all.
    fn projection(&self) -> Option<Document> {
        self.fields.iter().map(|field| Some((field.path.first()?.clone(), Bson::Int32(1)))).collect()
    }

    fn tabulate(
        &self,
        cx: &Cx,
        spec: &Spec,
        documents: &[RawDocumentBuf],
    ) -> Result<(Rows, Vec<Unreadable>)> {
        let mut columns: Vec<_> = self.fields.iter().map(|_| StringBuilder::new()).collect();
        let (mut origins, mut unreadable) = (Vec::new(), Vec::new());
        let mut cells = vec![(String::new(), false); self.fields.len()];
        for (origin, document) in (0..).zip(documents) {
            let rendered = self.fields.iter().zip(&mut cells).try_for_each(|(field, (text, present))| {
                text.clear();
                let rendered = field.render(text, document, &cx.scope.zone);
                rendered.map(|it| *present = it).map_err(|reason| format!("column {}: {reason}", field.name))
            });
            if let Err(reason) = rendered {
                let text = fields::to_json(RawBsonRef::Document(document));
                let text = text.unwrap_or_else(|_| document.as_bytes().escape_ascii().to_string());
                unreadable.push(Unreadable { row: BadRow { origin, reason }, text });
                continue;
            }
            origins.push(origin);
            for (column, (text, present)) in columns.iter_mut().zip(&cells) {
                column.append_option(present.then_some(text));
            }
        }
        let arrays = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
        let fields = self.arrow_fields(spec.ids).map(Arc::new);
        Ok((Rows::from_columns(origins.into(), fields.zip(arrays))?, unreadable))
    }
}

#[async_trait]
impl Source for Reader {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let (link, filter) = (self.store.link().await?, self.filter.bind(&cx.scope)?);
        self.check_exists(&link).await?;
        let end = async |direction| {
            let options = in_order(direction, Some(doc! { "_id": 1 }), Some(1));
            link.find(&self.collection, doc! {}, options).await.map(|mut found| found.pop())
        };
        let spec = end(1).await?.zip(end(-1).await?).map(|(first, last)| Spec {
            last: Bound::of(id_of(&last)),
            ids: IdTypes::between(id_of(&first), id_of(&last)),
        });
        let mut rows_estimate = None;
        if filter.is_empty() {
            let count = link.run(doc! { "count": &self.collection }).await?;
            rows_estimate =
                count.get_i64("n").or(count.get_i32("n").map(i64::from)).ok().map(i64::unsigned_abs);
        }
        let fields: Vec<_> =
            self.arrow_fields(spec.as_ref().map_or(IdTypes::Mixed, |spec| spec.ids)).collect();
        let partition = spec.map(|spec| Partition { label: self.collection.clone(), spec: to_json(&spec) });
        Ok(Survey {
            schemas: vec![Arc::new(Schema::new(fields))],
            partitions: partition.into_iter().collect(),
            rows_estimate,
            ..Survey::default()
        })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        let start = from_json(&spec).and_then(|Spec { last, .. }| {
            let after: Option<Bound> = cursor.as_ref().map(from_json).transpose()?;
            Ok((Cutter::new(&self.collection, cx.chunk_rows, after.clone()), Range { after, last }))
        });
        let pages = stream::try_unfold(Some(start), move |state| async move {
            let Some((cutter, rest)) = state.transpose()? else { return Result::Ok(None) };
            let (cuts, next) = self.cut_page(cx, cutter, rest).await?;
            Ok(Some((stream::iter(cuts).map(Ok), next.map(Ok))))
        });
        pages.try_flatten().boxed()
    }

    async fn read(&self, cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read> {
        let query = from_json::<Range>(bounds)?.query(&self.filter.bind(&cx.scope)?)?;
        let options = in_order(1, self.projection(), None);
        let documents = self.store.link().await?.find(&self.collection, query, options).await?;
        let (rows, unreadable) = self.tabulate(cx, &from_json(spec)?, &documents)?;
        let ids: Arc<[_]> = documents.iter().map(|document| bson::RawBson::from(id_of(document))).collect();
        let identities: Vec<_> = ids.iter().map(|id| range::identity(id.as_raw_bson_ref())).collect();
        let collection = self.collection.clone();
        let place = move |origin: u32| {
            let id = ids.get(origin as usize).map(|id| range::show(id.as_raw_bson_ref()));
            format!("{collection} _id {}", id.unwrap_or_default())
        };
        let identity = move |origin: u32| identities.get(origin as usize).copied().unwrap_or_default();
        Ok(Read { unreadable, identity: Some(Arc::new(identity)), ..Read::new(rows, place) })
    }

    async fn divide(&self, cx: &Cx, _: &Json, bounds: &Json, most: usize) -> Result<Option<Vec<Chunk>>> {
        let whole: Range = from_json(bounds)?;
        let (query, options) =
            (whole.query(&self.filter.bind(&cx.scope)?)?, in_order(1, Some(doc! { "_id": 1 }), None));
        let ids = self.store.link().await?.find(&self.collection, query, options).await?;
        let rows_each = cx.chunk_rows.max(ids.len().div_ceil(most.max(1)));
        whole.divide(&self.collection, ids, rows_each)
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let mut bad = Vec::new();
        let columns = rows.columns().map(|(field, array)| {
            let name = field.name();
            let ty = self.fields.iter().find(|it| it.name == *name).and_then(|it| it.ty);
            let (Some(ty), Some(texts)) = (ty, array.as_string_opt()) else { return (field, array) };
            let converted = convert::from_text(texts, ty, &cx.scope.zone, None);
            let misfits = converted.misfits.into_iter();
            bad.extend(
                misfits.map(|(index, reason)| rows.bad_row(index, format!("column {name}: {reason}"))),
            );
            let typed = Column::field(name, ty);
            (
                Arc::new(if is_unique_on([&*field]) { with_key_part(typed, 0, 1) } else { typed }),
                converted.array,
            )
        });
        Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
    }
}
