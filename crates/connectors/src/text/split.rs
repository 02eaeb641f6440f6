//! Gathers records into chunks.

use std::{collections::VecDeque, sync::Mutex};

use batchline_api::{Cut, Kind, Result, to_json};

use super::{Format, plan::Run, records::Records, stream::Text, window::Window};

pub const CHUNK_BYTES_MAX: u64 = 8 << 20;
/// Each field takes memory of its own, however short it is.
const CHUNK_FIELDS_MAX: usize = 4 << 20;
const PARKED_MAX: usize = 4;

/// Gathers records into runs of a chunk's size.
#[derive(Clone, Copy)]
pub struct Cutter {
    rows_max: u64,
    pub open: Option<Run>,
}

impl Cutter {
    pub fn new(width: usize, chunk_rows: usize) -> Cutter {
        Cutter { rows_max: chunk_rows.min(CHUNK_FIELDS_MAX / width.max(1)) as u64, open: None }
    }

    pub fn holds(&self, rows: u64, bytes: u64) -> bool {
        rows <= self.rows_max && bytes <= CHUNK_BYTES_MAX
    }

    /// Gives the run before `record`, if that had no room for it.
    #[inline]
    pub fn push(&mut self, record: Run) -> Option<Run> {
        match &mut self.open {
            Some(run) if run.rows < self.rows_max && record.end.byte - run.start.byte <= CHUNK_BYTES_MAX => {
                run.extend(&record);
                None
            }
            _ => self.open.replace(record),
        }
    }
}

/// Streams that were left part of the way through. Going on from one spares unpacking all that lies before it,
/// so a worker passes through a file about once however often its splitter rests.
#[derive(Default)]
pub struct Parked(Mutex<VecDeque<Window>>);

impl Parked {
    /// A window that has not passed `offset`.
    pub fn take(&self, text: &Text, offset: u64) -> Window {
        let suits = |window: &Window| {
            let Text { file, packing } = &window.text;
            (file.path(), file.version(), packing) == (text.file.path(), text.file.version(), &text.packing)
                && window.start() <= offset
        };
        let parked = self.0.lock().ok().and_then(|mut windows| {
            let (index, _) =
                windows.iter().enumerate().filter(|it| suits(it.1)).max_by_key(|it| it.1.start())?;
            windows.remove(index)
        });
        parked.unwrap_or_else(|| Window::new(text))
    }

    pub fn put(&self, window: Window) {
        if let (true, Ok(mut windows)) = (window.text.packing.is_stream(), self.0.lock()) {
            windows.truncate(PARKED_MAX - 1);
            windows.push_front(window);
        }
    }
}

/// Each chunk with the cursor after it, and then any failure.
pub struct Cuts<'a, F: Format> {
    records: Records<'a, F>,
    cutter: Cutter,
    parked: &'a Parked,
    ready: VecDeque<Result<Cut>>,
    is_ended: bool,
}

impl<'a, F: Format> Cuts<'a, F> {
    pub fn new(records: Records<'a, F>, cutter: Cutter, parked: &'a Parked) -> Cuts<'a, F> {
        Cuts { records, cutter, parked, ready: VecDeque::new(), is_ended: false }
    }

    fn cut(&mut self) {
        let is_carried = self.records.layout.packing.is_stream();
        let ending = loop {
            let record = match self.records.next() {
                Ok(Some(record)) => record,
                ending => break ending,
            };
            if is_carried && self.cutter.open.is_none() {
                self.records.keep_from(&record, 0);
            }
            if let Some(run) = self.cutter.push(record) {
                self.emit(run, false);
                if is_carried {
                    self.records.keep_from(&record, (run.end.byte - run.start.byte) as usize);
                }
                return;
            }
        };
        self.is_ended = true;
        // Rows before a bad record are sound. Those of a file that is itself in doubt are held back.
        let is_sound = ending.as_ref().err().is_none_or(|failure| failure.kind == Kind::Row);
        if let Some(run) = self.cutter.open.take().filter(|_| is_sound) {
            self.emit(run, ending.is_ok());
        }
        self.ready.extend(ending.err().map(Err));
    }

    fn emit(&mut self, run: Run, last: bool) {
        let chunk = run.chunk(&self.records.layout.path, last);
        let cut = match self.records.take_kept(&run) {
            Some(bytes) => Cut::Carried(chunk, bytes),
            None => Cut::Chunk(chunk),
        };
        self.ready.extend([Ok(cut), Ok(Cut::Cursor(to_json(&run.end)))]);
    }
}

impl<F: Format> Iterator for Cuts<'_, F> {
    type Item = Result<Cut>;

    fn next(&mut self) -> Option<Result<Cut>> {
        if self.ready.is_empty() && !self.is_ended {
            self.cut();
        }
        self.ready.pop_front()
    }
}

impl<F: Format> Drop for Cuts<'_, F> {
    fn drop(&mut self) {
        if !self.is_ended {
            let unused = Window::new(&self.records.window.text);
            self.parked.put(std::mem::replace(&mut self.records.window, unused));
        }
    }
}
