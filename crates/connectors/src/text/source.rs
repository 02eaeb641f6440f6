use std::sync::Arc;

use batchline_api::{
    Cut, Cx, Failure, Json, Kind, Planned, Read, Result, Revision, Rows, Setup, Sifted, Source, Survey, Type,
    Value, async_trait, from_json,
};
use futures::stream::{self, BoxStream, StreamExt};
use indexmap::IndexSet;

use super::{
    Format, Piece, Settings,
    bundle::Bundle,
    head::{self, Opened},
    listing::{Listing, SMALL_BYTES_MAX, is_bundle},
    plan::{Bounds, Layout, Position, Run},
    records::Records,
    revise,
    split::{Cuts, Cutter, Parked},
    stream::Text,
    window::Window,
};
use crate::files::{Input, Stored, changed_in_mid_run};

/// The reader of files in `format`.
pub fn source<F: Format>(format: F, settings: Settings, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let input = Input::new(settings.resource.as_ref(), &settings.path, setup)?;
    Ok(Box::new(Files { format, settings, input, parked: Parked::default() }))
}

const PREVIEW_RECORDS: u64 = 10_000;

pub(super) struct Files<F> {
    pub format: F,
    settings: Settings,
    input: Input,
    parked: Parked,
}

impl<F: Format> Files<F> {
    fn inspect(&self, cx: &Cx, file: Stored) -> Result<Option<Opened<F::Shape>>> {
        head::inspect(&self.format, file, self.settings.encoding, &cx.scope.zone)
    }

    /// Inspects a file that is to be planned, and lets the format see its records.
    fn study(&self, cx: &Cx, file: Stored) -> Result<Option<Opened<F::Shape>>> {
        let Some(mut opened) = self.inspect(cx, file)? else { return Ok(None) };
        let (layout, text) = (opened.layout.clone(), &opened.text);
        let walk = |visit: &mut dyn FnMut(&[u8]) -> Result<bool>| {
            let mut records = self.records(layout.clone(), Window::new(text), layout.body);
            for _ in 0..if cx.is_preview { PREVIEW_RECORDS } else { u64::MAX } {
                let Some(Run { start, end, .. }) = records.next()? else { break };
                let bytes = &records.window.bytes_from(start.byte)[..(end.byte - start.byte) as usize];
                if !visit(bytes).map_err(|failure| failure.at(start.place(&layout.path)))? {
                    break;
                }
            }
            Ok(())
        };
        let studied = self.format.study(&mut opened.layout.shape, layout.packing.charset, &walk);
        studied.map_err(|failure| failure.at(&layout.path))?;
        Ok(Some(opened))
    }

    fn records(&self, layout: Layout<F::Shape>, window: Window, from: Position) -> Records<'_, F> {
        Records::new((&self.format, &self.settings), layout, window, from)
    }

    pub(super) fn cutter(&self, cx: &Cx, layout: &Layout<F::Shape>) -> Cutter {
        Cutter::new(self.format.width(&layout.shape), cx.chunk_rows)
    }

    /// A stream must be the very file that was surveyed.
    fn open(&self, layout: &Layout<F::Shape>) -> Result<Text> {
        let file = self.input.folder.open(&layout.path)?;
        layout.version.iter().try_for_each(|version| file.check_version(version))?;
        Ok(Text { file, packing: layout.packing })
    }

    pub(super) fn start(
        &self,
        cx: &Cx,
        layout: Layout<F::Shape>,
        from: Option<Position>,
    ) -> Result<Cuts<'_, F>> {
        let text = self.open(&layout)?;
        let differs = |mut now: Opened<F::Shape>| {
            self.format.inherit(&mut now.layout.shape, &layout.shape);
            now.layout != layout
        };
        if layout.version.is_none() && self.inspect(cx, text.file.clone())?.is_none_or(differs) {
            return Err(changed_in_mid_run(&layout.path));
        }
        let position = from.unwrap_or(layout.body);
        let (window, cutter) = (self.parked.take(&text, position.byte), self.cutter(cx, &layout));
        Ok(Cuts::new(self.records(layout, window, position), cutter, &self.parked))
    }

    pub(super) fn read_run(&self, cx: &Cx, layout: Layout<F::Shape>, run: &Run) -> Result<Read> {
        let (text, length) = (self.open(&layout)?, run.end.byte.saturating_sub(run.start.byte) as usize);
        if !layout.packing.is_stream() {
            let mut bytes = vec![0; length];
            text.file.read_at(&mut bytes, run.start.byte + layout.packing.mark)?;
            return self.take_apart(cx, layout, run, &bytes);
        }
        let mut window = self.parked.take(&text, run.start.byte);
        let filled = window.advance(run.start.byte).and_then(|()| window.fill_to(length));
        filled.map_err(|failure| failure.at(run.place(&layout.path)))?;
        let read = self.take_apart(cx, layout, run, window.bytes().get(..length).unwrap_or_default());
        self.parked.put(window);
        read
    }

    pub(super) fn revise_file(
        &self,
        cx: &Cx,
        old: &Layout<F::Shape>,
        plan: &[Planned],
    ) -> Result<Option<Revision>> {
        let pass_over = "put it back; to pass over rows that were not loaded, delete them and keep the rest";
        let file = self.input.folder.open(&old.path);
        let file = file.map_err(|it| if it.kind == Kind::Fatal { it.advise(pass_over) } else { it })?;
        let Opened { text, layout: mut new, .. } =
            self.study(cx, file)?.ok_or_else(|| empty_file(&old.path).advise("put it back as it was"))?;
        self.format.inherit(&mut new.shape, &old.shape);
        let records = || self.records(new.clone(), Window::new(&text), new.body);
        if new == *old && revise::stands(records(), plan)? {
            return Ok(None);
        }
        if plan.iter().any(|planned| planned.committed)
            && let Some(conflict) = self.format.conflict(&old.shape, &new.shape)
        {
            return Err(Failure::fatal(conflict).at(&new.path).advise(revise::MEND));
        }
        revise::replan(records(), plan, self.cutter(cx, &new)).map(Some)
    }

    fn cuts<'a>(
        &'a self,
        cx: &'a Cx,
        spec: &Json,
        cursor: Option<Json>,
    ) -> Result<BoxStream<'a, Result<Cut>>> {
        if is_bundle(spec) {
            return Ok(stream::iter(Bundle::new(self, cx, spec)?.split(cursor)?).boxed());
        }
        let from = cursor.as_ref().map(from_json).transpose()?;
        Ok(stream::iter(self.start(cx, from_json(spec)?, from)?).boxed())
    }

    fn take_apart(&self, cx: &Cx, layout: Layout<F::Shape>, run: &Run, bytes: &[u8]) -> Result<Read> {
        let mut piece = Piece::new(bytes, layout.packing.charset, run);
        let rows =
            self.format.read(cx, &layout.shape, &mut piece).map_err(|it| it.at(run.place(&layout.path)))?;
        piece.finish(rows, run, layout.path)
    }
}

fn empty_file(path: &str) -> Failure {
    Failure::fatal("the file is empty").at(path)
}

#[async_trait]
impl<F: Format> Source for Files<F> {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let on_line = |failure: Failure| failure.on_line(self.input.line);
        let paths = self.input.find(&cx.scope, self.settings.allow_empty)?;
        if let ([first, second, ..], [name, ..]) = (&paths[..], &self.format.hands_on()[..]) {
            let message =
                format!("`{name}` can come from one file only, and `{first}` and `{second}` both match");
            return Err(on_line(Failure::fatal(message)).advise("give a `path` that matches one file"));
        }
        let mut survey = Survey { rows_estimate: Some(0), ..Survey::default() };
        let (mut listing, mut small) = (Listing::<F::Shape>::of([]), Vec::new());
        for path in paths {
            let opened = self.input.folder.open(&path).and_then(|file| self.study(cx, file));
            let Some(Opened { mut layout, values, rows_estimate, text_length, .. }) =
                opened.map_err(on_line)?
            else {
                if self.settings.allow_empty {
                    continue;
                }
                return Err(on_line(empty_file(&path)).advise("add `allow_empty: true` if that is no fault"));
            };
            let earlier = listing.kinds.last().map(|last| &last.shape);
            self.format.check(&layout.shape, earlier).map_err(|failure| on_line(failure.at(&path)))?;
            earlier.inspect(|earlier| self.format.inherit(&mut layout.shape, earlier));
            survey.inputs.extend(self.input.folder.address(&path)?);
            listing.push(layout);
            small.push(text_length.is_some_and(|length| length <= SMALL_BYTES_MAX));
            survey.rows_estimate = survey.rows_estimate.zip(rows_estimate).map(|(sum, rows)| sum + rows);
            survey.values.extend(values);
        }
        if listing.kinds.is_empty() {
            survey.values = self.hands_on().into_iter().map(|name| (name, Value::null(Type::Text))).collect();
        }
        let fullest = listing.kinds.last().map(|last| last.shape.clone());
        let (mut distinct, mut schemas) = (IndexSet::new(), Vec::new());
        for kind in &mut listing.kinds {
            fullest.iter().for_each(|fullest| self.format.inherit(&mut kind.shape, fullest));
            schemas.push(distinct.insert_full(Arc::new(self.format.schema(&kind.shape))).0);
        }
        survey.schemas.extend(distinct);
        listing.partition(&schemas, &small, &mut survey)?;
        Ok(survey)
    }

    fn hands_on(&self) -> Vec<String> {
        self.format.hands_on()
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        self.cuts(cx, &spec, cursor).unwrap_or_else(|failure| stream::iter([Err(failure)]).boxed())
    }

    /// A stream's chunk comes here only if it was cut by `revise`, which carries nothing.
    async fn read(&self, cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read> {
        if is_bundle(spec) {
            return Bundle::new(self, cx, spec)?.read(bounds);
        }
        let (layout, Bounds { run, .. }): (Layout<F::Shape>, _) = (from_json(spec)?, from_json(bounds)?);
        self.read_run(cx, layout, &run)
    }

    fn unpack(&self, cx: &Cx, spec: &Json, bounds: &Json, bytes: Vec<u8>) -> Result<Read> {
        self.take_apart(cx, from_json(spec)?, &from_json::<Bounds>(bounds)?.run, &bytes)
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        self.format.decode(cx, rows)
    }

    async fn revise(&self, cx: &Cx, spec: &Json, plan: &[Planned]) -> Result<Option<Revision>> {
        if is_bundle(spec) {
            return Bundle::new(self, cx, spec)?.revise(plan);
        }
        self.revise_file(cx, &from_json(spec)?, plan)
    }
}
