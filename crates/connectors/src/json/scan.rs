//! Walks JSON text, checking it and building nothing.

use std::borrow::Cow;

use batchline_api::quote;
use wide::u8x16;

/// Arrays and objects within one another.
pub const DEPTH_MAX: usize = 128;

/// Boxed so that the result of a step that went well fits in a register.
pub(super) type Reason = Box<String>;
pub(super) type Scanned<T> = Result<T, Reason>;

pub(super) struct Scanner<'a> {
    text: &'a str,
    pub at: usize,
    depth: usize,
    /// Whether the last string that was passed holds a backslash.
    pub escaped: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Scanner<'a> {
        Scanner { text, at: 0, depth: 0, escaped: false }
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    /// Zero at the end, which JSON allows nowhere.
    #[inline]
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// Passes white space, and gives the byte after it.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        while matches!(self.byte(), b' ' | b'\n' | b'\r' | b'\t') {
            self.at += 1;
        }
        self.byte()
    }

    #[cold]
    fn expected<T>(&self, what: &str) -> Scanned<T> {
        let found = match self.text.get(self.at..).unwrap_or_default().chars().next() {
            Some(found) => format!("{found:?}"),
            None => "the end".to_owned(),
        };
        Err(format!("not JSON: expected {what} at byte {}, found {found}", self.at + 1).into())
    }

    pub fn end(&mut self) -> Scanned<()> {
        self.peek();
        if self.at == self.text.len() { Ok(()) } else { self.expected("the end") }
    }

    /// At an opening bracket. Gives whether a member follows.
    #[inline]
    pub fn open(&mut self, close: u8) -> Scanned<bool> {
        if self.depth == DEPTH_MAX {
            return Err(format!("nested more than {DEPTH_MAX} deep").into());
        }
        (self.depth, self.at) = (self.depth + 1, self.at + 1);
        Ok(!self.close(close))
    }

    #[inline]
    fn close(&mut self, close: u8) -> bool {
        let closes = self.peek() == close;
        if closes {
            (self.depth, self.at) = (self.depth - 1, self.at + 1);
        }
        closes
    }

    /// After a member. Gives whether another follows.
    #[inline]
    pub fn more(&mut self, close: u8) -> Scanned<bool> {
        if self.peek() == b',' {
            self.at += 1;
            Ok(true)
        } else if self.close(close) {
            Ok(false)
        } else {
            self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" })
        }
    }

    /// Passes a key and its colon, and gives what is between the quotes.
    #[inline]
    pub fn key(&mut self) -> Scanned<&'a str> {
        if self.peek() != b'"' {
            return self.expected("a key in quotes");
        }
        let start = self.at;
        self.string()?;
        let key = &self.text[start + 1..self.at - 1];
        if self.peek() != b':' {
            return self.expected("`:`");
        }
        self.at += 1;
        Ok(key)
    }

    /// Passes a value, and gives its text.
    #[inline]
    pub fn value(&mut self) -> Scanned<&'a str> {
        let (first, start) = (self.peek(), self.at);
        match first {
            b'"' => self.string(),
            b'-' | b'0'..=b'9' => self.number(),
            b'{' | b'[' => self.nested(first + 2),
            b't' => self.word("true"),
            b'f' => self.word("false"),
            _ => self.word("null"),
        }?;
        Ok(self.since(start))
    }

    fn nested(&mut self, close: u8) -> Scanned<()> {
        let mut more = self.open(close)?;
        while more {
            if close == b'}' {
                self.key()?;
            }
            self.value()?;
            more = self.more(close)?;
        }
        Ok(())
    }

    #[inline]
    fn word(&mut self, word: &str) -> Scanned<()> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return self.expected("a value");
        }
        self.at += word.len();
        Ok(())
    }

    #[inline]
    fn number(&mut self) -> Scanned<()> {
        self.at += usize::from(self.byte() == b'-');
        match self.byte() {
            b'0' => self.at += 1,
            _ => self.digits()?,
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> Scanned<()> {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { self.expected("a digit") }
    }

    #[inline]
    fn string(&mut self) -> Scanned<()> {
        (self.at, self.escaped) = (self.at + 1, false);
        loop {
            self.at += plain_bytes(&self.text.as_bytes()[self.at..]);
            match self.byte() {
                b'"' => break,
                b'\\' => self.escape()?,
                _ => return self.expected("a closing quote"),
            }
        }
        self.at += 1;
        Ok(())
    }

    fn escape(&mut self) -> Scanned<()> {
        (self.at, self.escaped) = (self.at + 1, true);
        self.at += match self.text.as_bytes()[self.at..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 1,
            [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 5,
            _ => return self.expected("an escape"),
        };
        Ok(())
    }
}

/// How many of the first bytes can stand in a JSON string as they are.
#[inline]
pub(super) fn plain_bytes(bytes: &[u8]) -> usize {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let is = |byte| block.simd_eq(u8x16::splat(byte));
        let stops = (is(b'"') | is(b'\\') | block.min(u8x16::splat(0x1f)).simd_eq(block)).to_bitmask();
        if stops != 0 {
            return index * 16 + stops.trailing_zeros() as usize;
        }
    }
    blocks.len() * 16 + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

/// Appends what stood between the quotes of a string that has been scanned.
pub(super) fn unescape(out: &mut String, inner: &str) -> Scanned<()> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut rest = inner;
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let meant = match rest.as_bytes().get(1) {
            Some(b'b') => Some(('\u{8}', 2)),
            Some(b'f') => Some(('\u{c}', 2)),
            Some(b'n') => Some(('\n', 2)),
            Some(b'r') => Some(('\r', 2)),
            Some(b't') => Some(('\t', 2)),
            Some(&sign @ (b'"' | b'\\' | b'/')) => Some((sign.into(), 2)),
            _ => char::decode_utf16([0, 6].into_iter().map_while(|at| unit(rest.get(at..)?)))
                .next()
                .and_then(Result::ok)
                .map(|meant| (meant, 6 * meant.len_utf16())),
        };
        let Some((meant, length)) = meant else {
            return Err(format!("{} holds half of a surrogate pair", quote(inner)).into());
        };
        out.push(meant);
        rest = &rest[length..];
    }
    out.push_str(rest);
    Ok(())
}

pub(super) fn unescaped(inner: &str) -> Scanned<Cow<'_, str>> {
    if !inner.contains('\\') {
        return Ok(inner.into());
    }
    let mut text = String::with_capacity(inner.len());
    unescape(&mut text, inner)?;
    Ok(text.into())
}

/// Gives the one value that `text` holds, without the white space around it.
pub fn validate(text: &str) -> Result<&str, String> {
    let mut scanner = Scanner::new(text);
    scanner.value().and_then(|value| scanner.end().map(|()| value)).map_err(|reason| *reason)
}

/// The text of each element of an array.
pub fn elements(array: &str) -> Result<Vec<&str>, String> {
    let (mut scanner, mut elements) = (Scanner::new(array), Vec::new());
    if scanner.peek() != b'[' {
        return Err(format!("{} is not an array", quote(array)));
    }
    let mut walk = || {
        let mut more = scanner.open(b']')?;
        while more {
            elements.push(scanner.value()?);
            more = scanner.more(b']')?;
        }
        scanner.end()
    };
    walk().map_err(|reason| *reason)?;
    Ok(elements)
}

/// A key, and the text of its value.
pub type Member<'a> = (Cow<'a, str>, &'a str);

/// The members of an object, in order.
pub fn members(object: &str) -> Result<Vec<Member<'_>>, String> {
    let (mut scanner, mut members) = (Scanner::new(object), Vec::with_capacity(16));
    if scanner.peek() != b'{' {
        return Err(format!("{} is not an object", quote(object)));
    }
    let mut walk = || {
        let mut more = scanner.open(b'}')?;
        while more {
            let key = scanner.key()?;
            members.push((if scanner.escaped { unescaped(key)? } else { key.into() }, scanner.value()?));
            more = scanner.more(b'}')?;
        }
        scanner.end()
    };
    walk().map_err(|reason| *reason)?;
    Ok(members)
}

/// What a text column holds for a value: nothing for null, a string's content, and otherwise its JSON.
pub fn text_of(value: &str) -> Result<Option<Cow<'_, str>>, String> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => unescaped(inner).map(Some).map_err(|reason| *reason),
        None => Ok((value != "null").then_some(value.into())),
    }
}
