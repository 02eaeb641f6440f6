//! Finds the array of items in a document of any size, and checks what follows it.

use batchline_api::{Failure, Result};

use super::{
    Pointer,
    items::{CUT_SHORT, FETCH_AGAIN, ends_word, is_space},
    pointer::index_of,
    scan::unescaped,
    write_string,
};
use crate::text::{Head, Position, READ_BYTES, Window, place};

const USE_JSONL: &str = "if each line is a record, use the `jsonl` reader";
const KEY_BYTES_MAX: usize = 64 << 10;

/// Where the items begin, and the closing brackets of what holds the array, outermost first.
/// Gives `None` for a file of nothing but white space.
pub fn locate(head: &Head<'_>, items: &Pointer) -> Result<Option<(Position, String)>> {
    let mut walk = Walk { head, window: head.window(), at: 0, line: 1 };
    if walk.next_sign()?.is_none() {
        return Ok(None);
    }
    let (mut closers, mut here) = (String::new(), Pointer::default());
    for step in items.steps.iter().map(Some).chain([None]) {
        let (open, line) = (walk.sign()?, walk.line);
        let mut array_key = None;
        match (open, step) {
            (b'[', None) => break,
            (b'{' | b'[', _) if walk.enter(open, step, &mut array_key)? => {
                closers.push(char::from(open + 2));
                here.steps.extend(step.cloned());
            }
            _ => {
                let is_one_of_many = open == b'{' && closers.is_empty() && walk.next_sign()? == Some(b'{');
                let failure = missing(items, here, array_key, is_one_of_many);
                return Err(failure.at(place(head.path, line)));
            }
        }
    }
    Ok(Some((Position::first_item(walk.window.start() + walk.at as u64 + 1, walk.line), closers)))
}

fn missing(items: &Pointer, mut here: Pointer, array_key: Option<String>, is_one_of_many: bool) -> Failure {
    if is_one_of_many {
        return Failure::fatal("the file holds several JSON objects, and no array of them").advise(USE_JSONL);
    }
    let failure = Failure::fatal(match items.steps[..] {
        [] => "the file is not a JSON array".to_owned(),
        _ => format!("the file has no array at {items}"),
    });
    let Some(key) = array_key else {
        return failure.advise(format!("give `items` the pointer to the array; or, {USE_JSONL}"));
    };
    here.steps.push(key);
    failure.advise(format!("write `items: {here}` if that array holds the records"))
}

/// What is wrong with `rest`, which runs from the array's `]` to the end of the file.
pub fn check_rest(items: &Pointer, closers: &str, rest: &[u8]) -> Option<Failure> {
    // The same document with all that comes before the `]` left out.
    let (mut document, mut pointer) = (String::new(), Pointer::default());
    for (step, closer) in items.steps.iter().zip(closers.chars()) {
        if closer == '}' {
            document.push('{');
            write_string(&mut document, step);
            document.push(':');
        } else {
            document.push('[');
        }
        pointer.steps.push(if closer == '}' { step.clone() } else { "0".to_owned() });
    }
    document.extend(["[", &String::from_utf8_lossy(rest)]);
    let reason = pointer.find(&document).err()?;
    Some(if reason.ends_with("found the end") {
        Failure::row(CUT_SHORT).advise(FETCH_AGAIN)
    } else if reason.contains("expected the end") {
        Failure::row("more follows the end of the JSON document")
            .advise(format!("remove it; or, {USE_JSONL}"))
    } else {
        Failure::row(format!(
            "what follows the array is {}",
            reason.split(" at byte ").next().unwrap_or_default()
        ))
    })
}

struct Walk<'a> {
    head: &'a Head<'a>,
    window: Window,
    /// Within the window.
    at: usize,
    line: u64,
}

impl Walk<'_> {
    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        if self.at == self.window.bytes().len() {
            let filled = self.window.advance(self.window.end()).and_then(|()| self.window.fill(READ_BYTES));
            filled.map_err(|failure| self.here(failure))?;
            self.at = 0;
        }
        Ok(self.window.bytes().get(self.at).copied())
    }

    fn here(&self, failure: Failure) -> Failure {
        failure.at(place(self.head.path, self.line))
    }

    fn cut_short(&self) -> Failure {
        self.here(Failure::fatal(CUT_SHORT).advise(FETCH_AGAIN))
    }

    #[inline]
    fn take(&mut self) -> Result<u8> {
        let byte = self.peek()?.ok_or_else(|| self.cut_short())?;
        (self.at, self.line) = (self.at + 1, self.line + u64::from(byte == b'\n'));
        Ok(byte)
    }

    /// Passes white space, and gives the byte after it.
    fn next_sign(&mut self) -> Result<Option<u8>> {
        while self.peek()?.is_some_and(is_space) {
            self.take()?;
        }
        self.peek()
    }

    fn sign(&mut self) -> Result<u8> {
        self.next_sign()?.ok_or_else(|| self.cut_short())
    }

    fn expect(&mut self, wanted: u8) -> Result<()> {
        let found = self.sign()?;
        if found != wanted {
            let (wanted, found) = (char::from(wanted), found.escape_ascii());
            return Err(self.here(Failure::fatal(format!("not JSON: expected `{wanted}`, found `{found}`"))));
        }
        self.take().map(drop)
    }

    /// Goes to the member that `step` names, or else past the closing bracket, noting the first array's key.
    fn enter(&mut self, open: u8, step: Option<&String>, array_key: &mut Option<String>) -> Result<bool> {
        self.take()?;
        let (wanted_index, mut index) = (step.and_then(|step| index_of(step)), 0);
        while self.sign()? != open + 2 {
            if index > 0 {
                self.expect(b',')?;
            }
            let key = if open == b'{' { self.key()? } else { None };
            if if open == b'{' { key.is_some() && key.as_ref() == step } else { wanted_index == Some(index) }
            {
                return Ok(true);
            }
            if self.sign()? == b'[' && array_key.is_none() {
                *array_key = key;
            }
            self.pass_value()?;
            index += 1;
        }
        self.take().map(|_| false)
    }

    /// Gives `None` for a key that is not text.
    fn key(&mut self) -> Result<Option<String>> {
        let mut key = Vec::new();
        self.expect(b'"')?;
        self.pass_string(|byte| key.extend((key.len() < KEY_BYTES_MAX).then_some(byte)))?;
        self.expect(b':')?;
        Ok(self.head.charset.decode(&key).and_then(|key| Some(unescaped(&key).ok()?.into_owned())))
    }

    /// From just after the opening quote.
    fn pass_string(&mut self, mut keep: impl FnMut(u8)) -> Result<()> {
        let mut is_escaped = false;
        loop {
            let byte = self.take()?;
            if byte == b'"' && !is_escaped {
                return Ok(());
            }
            is_escaped = byte == b'\\' && !is_escaped;
            keep(byte);
        }
    }

    fn pass_value(&mut self) -> Result<()> {
        let mut depth = 0_u64;
        loop {
            match self.take()? {
                b'"' => self.pass_string(drop)?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth > 0 => depth -= 1,
                _ if depth == 0 && !self.peek()?.is_none_or(ends_word) => continue,
                _ => {}
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }
}
