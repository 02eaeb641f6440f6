//! Sends no rows down a step, one component at a time.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use batchline_api::{Column, Made, Processor, Registry, Rows, Sink, Source};
use batchline_connectors::postgres::find_column;
use batchline_model::{Component, Failure, Node, Result, Terms, Type, Value, suggest};
use indexmap::IndexMap;

use super::{
    MENDS_MAX,
    steps::{Attempt, StepCheck, patiently},
};

/// Each distinct set of columns. Empty where they cannot be told.
type Schemas = Vec<SchemaRef>;

/// Each column of a `set` sees those before it, so one `set` for each does the same.
fn one_by_one(processor: &Component) -> Vec<Component> {
    let options = &processor.options;
    // The rest of an expression that YAML has cut at a comma.
    let is_cut = |(name, _): &(Node, Node)| name.text().is_some_and(|name| name.contains(')'));
    match options.entries() {
        entries @ [_, _, ..] if processor.kind == "set" && !entries.iter().any(is_cut) => {
            let single = |entry| Component { options: options.with_entries([entry]), ..processor.clone() };
            entries.iter().cloned().map(single).collect()
        }
        _ => vec![processor.clone()],
    }
}

fn with_text_column(schema: &SchemaRef, name: &str) -> SchemaRef {
    let new = schema.index_of(name).is_err().then(|| Arc::new(Column::field(name, Type::Text)));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain(new).collect::<Vec<_>>()))
}

/// Without a column that the target lacks, or with the name that was likely meant.
fn mended(schema: &SchemaRef, column: &str, failure: &Failure) -> SchemaRef {
    let right = failure.correction().map(|(_, right)| right).filter(|right| schema.index_of(right).is_err());
    let fields = schema.fields().iter().filter_map(|field| match field.name() == column {
        true => right.map(|right| Arc::new((**field).clone().with_name(right))),
        false => Some(field.clone()),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl StepCheck<'_, '_> {
    pub async fn chunks(
        &mut self,
        (read, process, write): (&Component, &[Component], &[Component]),
        staged: Option<&Schemas>,
        is_thinned: bool,
    ) -> Option<Terms> {
        let mut schemas = self.reader(read, staged).await;
        for processor in process.iter().flat_map(one_by_one) {
            schemas = self.processor(&processor, schemas).await;
        }
        if is_thinned {
            schemas.clear();
        }
        self.totals(&schemas);
        let mut terms = Vec::new();
        for writer in write {
            terms.push(self.writer(writer, &schemas).await);
        }
        self.legacy.schemas = if self.doubtful.is_empty() { schemas } else { Vec::new() };
        let terms = terms.into_iter().collect::<Option<Vec<_>>>()?.into_iter().reduce(Terms::and)?;
        Some(Terms { runs_command: self.runs_command, ..terms })
    }

    async fn reader(&mut self, component: &Component, staged: Option<&Schemas>) -> Schemas {
        const WHAT: &str = "the input and its columns";
        let mut attempt = Attempt::at(component);
        while let Some(source) = self.build(&mut attempt, Registry::reader) {
            self.legacy.hands_on = (!attempt.is_thinned).then_some(source.hands_on());
            if let Some(staged) = staged {
                if staged.is_empty() {
                    self.findings
                        .unchecked(component.line, format!("{WHAT}: those of the stage are not known"));
                }
                return staged.clone();
            }
            if !self.may_look() {
                break;
            }
            match patiently(self.survey(&*source)).await {
                Ok(_) if attempt.is_thinned => break,
                Ok(schemas) if schemas.is_empty() => {
                    self.findings
                        .unchecked(component.line, "the columns: only rows can show them".to_owned());
                    break;
                }
                Ok(schemas) => return schemas,
                Err(failure) if self.judge(&mut attempt, WHAT, failure.clone()) => {}
                Err(_) => break,
            }
        }
        Vec::new()
    }

    async fn survey(&mut self, source: &dyn Source) -> Result<Schemas> {
        let survey = source.survey(&self.cx).await?;
        self.cx.inputs = survey.inputs;
        self.hand_on(survey.values);
        let decoded = |schema| Ok(source.decode(&self.cx, Rows::empty(schema))?.rows.batch.schema());
        survey.schemas.into_iter().map(decoded).collect()
    }

    fn hand_on(&mut self, values: impl IntoIterator<Item = (String, Value)>) {
        let named =
            |(name, value): (String, Value)| (format!("{}.{name}", self.step.name), Value::null(value.ty));
        self.legacy.values.extend(values.into_iter().map(named));
    }

    async fn processor(&mut self, component: &Component, schemas: Schemas) -> Schemas {
        let mut attempt = Attempt::at(component);
        while let Some(processor) = self.build(&mut attempt, Registry::processor) {
            self.runs_command |= processor.runs_command();
            if ["command", "custom"].contains(&attempt.component.kind.as_str()) {
                let what = format!("what the `{}` processor does with rows", attempt.component.kind);
                self.findings.unchecked(component.line, what);
            }
            if let Err(failure) = processor.rehearse()
                && self.may_look()
            {
                self.judge(&mut attempt, "the processor", failure);
            }
            if schemas.is_empty() && (attempt.component.kind != "lookup" || !self.may_look()) {
                break;
            }
            let failure = match patiently(self.process(&*processor, &schemas)).await {
                Ok(after) if !attempt.is_thinned && !schemas.is_empty() => return after,
                Ok(_) => break,
                Err(failure) => self.foreseen(&attempt.component, failure),
            };
            let is_echo =
                schemas.is_empty() || self.doubtful.iter().any(|it| attempt.component.options.mentions(it));
            if is_echo && failure.lacks.is_none()
                || !self.judge(&mut attempt, "the processor and the columns after it", failure)
            {
                break;
            }
        }
        match (attempt.component.kind.as_str(), attempt.component.options.entries()) {
            ("filter" | "require", _) => schemas,
            ("set", [(name, _)]) => {
                let name = name.text().unwrap_or_default();
                self.doubtful.push(name.to_owned());
                schemas.iter().map(|schema| with_text_column(schema, name)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// With no columns known, a lookup can still look for its table.
    async fn process(&self, processor: &dyn Processor, schemas: &[SchemaRef]) -> Result<Schemas> {
        let (mut after, none) = (Vec::new(), schemas.is_empty().then(|| Arc::new(Schema::empty())));
        for schema in schemas.iter().cloned().chain(none) {
            after.push(processor.process(&self.cx, Rows::empty(schema)).await?.rows.batch.schema());
        }
        Ok(after)
    }

    fn totals(&mut self, schemas: &[SchemaRef]) {
        let (step, language) = (self.step, &self.subject.registry.language);
        for (name, text) in &step.totals {
            let is_doubtful = self.doubtful.iter().any(|it| batchline_model::find_word(text, it).is_some());
            let totals = language.totals(&IndexMap::from([(name.clone(), text.clone())]), &self.setup());
            let folded = totals.and_then(|totals| {
                schemas.iter().filter(|_| !is_doubtful).try_fold(IndexMap::new(), |_, schema| {
                    totals.fold(&self.cx, &totals.arguments(&self.cx, &Rows::empty(schema.clone()))?.rows)
                })
            });
            match folded {
                Ok(totals) => self.hand_on(totals.into_iter().map(|(name, total)| (name, total.value))),
                Err(failure) => self.findings.error(failure.on_line(text.line)),
            }
        }
    }

    async fn writer(&mut self, component: &Component, schemas: &[SchemaRef]) -> Option<Terms> {
        let (mut attempt, mut schemas) = (Attempt::at(component), schemas.to_vec());
        let mut last: Option<Box<dyn Sink>> = None;
        for _ in 0..MENDS_MAX {
            let Some(sink) = self.build(&mut attempt, Registry::writer) else {
                self.legacy.made.extend((component.options.get("path").is_some()).then_some(Made::Unknown));
                return None;
            };
            let sink = last.insert(sink);
            self.legacy.made.extend(sink.makes());
            if component.kind == "custom" {
                self.findings.unchecked(component.line, "what a `custom` writer does with rows".to_owned());
            }
            if !self.may_look() {
                return None;
            }
            let failure = match patiently(sink.inspect(&self.cx, &schemas)).await {
                Ok(terms) => {
                    self.rehearse(&mut attempt, "the target", &**sink).await;
                    return Some(terms);
                }
                Err(failure) => self.foreseen(&attempt.component, failure),
            };
            self.check_table_to_come(&attempt.component, &failure, &schemas);
            let is_lacking = failure.message.contains("has no column");
            if !is_lacking && failure.names().any(|name| self.doubtful.iter().any(|it| it == name)) {
                break;
            }
            let is_ours =
                |name: &&str| is_lacking && schemas.iter().any(|schema| schema.index_of(name).is_ok());
            let is_excused = self.foresight.excuse(&attempt.component, &failure).is_some();
            let is_mended = self.judge(&mut attempt, "the target", failure.clone());
            match failure.names().find(is_ours).filter(|_| !is_mended && !is_excused) {
                Some(column) => {
                    attempt.is_thinned |= failure.correction().is_none();
                    schemas = schemas.iter().map(|schema| mended(schema, column, &failure)).collect();
                }
                None if is_mended => {}
                None => break,
            }
        }
        let sink = last?;
        self.rehearse(&mut attempt, "the target", &*sink).await;
        Some(sink.terms())
    }

    /// Holds the rows' columns against the CREATE TABLE of an earlier step.
    fn check_table_to_come(&mut self, writer: &Component, failure: &Failure, schemas: &[SchemaRef]) {
        let Some(table) = failure.lacks.as_deref().filter(|_| writer.options.get("columns").is_none()) else {
            return;
        };
        let Some(columns) = self.foresight.columns_of(table) else { return };
        for name in schemas.iter().flat_map(|schema| schema.fields()).map(|field| field.name()) {
            if find_column(name, columns.iter().map(String::as_str)) == Ok(None) {
                let failure = Failure::invalid(format!("table {table} will have no column `{name}`"));
                let advice = format!("`drop` it, or `rename` it: {}", suggest(name, columns));
                self.findings.error(failure.on_line(writer.line).advise(advice));
            }
        }
    }
}
