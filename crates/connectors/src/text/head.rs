//! Shows a format the start of a file, and its end on request.

use batchline_api::{Failure, Result, Values, Zone};

use super::{
    Charset, Encoding, Format, Inspected, Start, Stretch,
    plan::Layout,
    stream::{Packing, Text},
    window::Window,
};
use crate::files::Stored;

const HEAD_BYTES: usize = 64 << 10;
pub const HEAD_BYTES_MAX: usize = 4 << 20;

pub struct Head<'a> {
    pub path: &'a str,
    pub bytes: &'a [u8],
    /// The bytes are all of the text.
    pub is_whole: bool,
    pub charset: Charset,
    pub zone: &'a Zone,
    text: &'a Text,
}

/// The end of a file's text.
pub struct Tail {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Head<'_> {
    pub fn can_grow(&self) -> bool {
        !self.is_whole && self.bytes.len() < HEAD_BYTES_MAX
    }

    /// For a format that must walk further than a head reaches.
    pub(crate) fn window(&self) -> Window {
        Window::new(self.text)
    }

    /// The last `most` bytes. A compressed or transcoded file is read through to find them.
    pub fn tail(&self, most: usize) -> Result<Tail> {
        let mut window = Window::new(self.text);
        window.advance(self.text.len().unwrap_or(0).saturating_sub(most as u64))?;
        loop {
            window.fill(most.max(HEAD_BYTES)).map_err(|it| it.at(self.path))?;
            window.advance(window.end().saturating_sub(most as u64).max(window.start()))?;
            if window.is_ended() {
                return Ok(Tail { start: window.start(), bytes: window.bytes().to_vec() });
            }
        }
    }
}

/// A file as it is now.
pub(super) struct Opened<S> {
    pub text: Text,
    pub layout: Layout<S>,
    pub values: Values,
    pub rows_estimate: Option<u64>,
    /// Unknown for a stream that is longer than its head.
    pub text_length: Option<u64>,
}

/// Gives `None` for a file that the format finds empty.
pub(super) fn inspect<F: Format>(
    format: &F,
    file: Stored,
    declared: Encoding,
    zone: &Zone,
) -> Result<Option<Opened<F::Shape>>> {
    let path = file.path();
    let packing = Packing::of(&file, declared).map_err(|it| it.at(path))?;
    let text = Text { file: file.clone(), packing };
    let mut window = Window::new(&text);
    for size in [HEAD_BYTES, HEAD_BYTES_MAX] {
        window.fill_to(size).map_err(|it| window.locate(it, 1))?;
        let (bytes, is_whole) = (window.bytes(), window.is_ended());
        let head = Head { path, bytes, is_whole, charset: packing.charset, zone, text: &text };
        match format.inspect(&head)? {
            Inspected::More => {}
            Inspected::Empty => return Ok(None),
            Inspected::Found(start) => {
                let rows_estimate = estimate(format, &head, &start);
                let Start { shape, body, end, values } = start;
                let version = packing.is_stream().then(|| text.file.version().to_owned());
                let (path, length) = (path.to_owned(), text.file.len());
                let layout = Layout { path, length, version, packing, shape, body, end };
                let text_length = text.len().or(is_whole.then_some(bytes.len() as u64));
                return Ok(Some(Opened { text, layout, values, rows_estimate, text_length }));
            }
        }
    }
    Err(Failure::fatal(format!("the records do not begin within {} MiB", HEAD_BYTES_MAX >> 20)).at(path))
}

/// Takes the whole text to be like its head, where its length is known.
fn estimate<F: Format>(format: &F, head: &Head<'_>, start: &Start<F::Shape>) -> Option<u64> {
    let held = head.bytes.len() as u64;
    let end = start.end.or(head.text.len()).or(head.is_whole.then_some(held))?;
    let bytes = head.bytes.get(start.body.byte as usize..end.min(held) as usize)?;
    let stretch = Stretch { bytes, line: start.body.line, is_first: true, is_last: end <= held };
    let (mut rows, mut covered) = (0, 0);
    format.scan(&start.shape, stretch, |record| {
        (rows, covered) = (rows + 1, record.end as u64);
        true
    });
    if stretch.is_last {
        return Some(rows);
    }
    (end - start.body.byte).saturating_mul(rows).checked_div(covered)
}
