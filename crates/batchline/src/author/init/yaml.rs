//! Writes YAML in which names and values from the data stay text.

use std::fmt::Write;

/// Lines of YAML, which can be put under a key of another.
#[derive(Clone, Default)]
pub struct Yaml(Vec<String>);

impl Yaml {
    /// `text` is YAML already.
    pub fn line(&mut self, text: impl Into<String>) -> &mut Yaml {
        self.0.push(text.into());
        self
    }

    pub fn comment(&mut self, text: &str) -> &mut Yaml {
        self.line(format!("# {}", one_line(text)))
    }

    pub fn pair(&mut self, key: &str, value: &str) -> &mut Yaml {
        self.line(format!("{}: {}", scalar(key), scalar(value)))
    }

    pub fn append(&mut self, more: &Yaml) {
        self.0.extend_from_slice(&more.0);
    }

    /// Indents `inner` below `head`, and adds nothing if it is empty.
    pub fn nest(&mut self, head: &str, inner: &Yaml) -> &mut Yaml {
        let indent = if head.starts_with("- ") && head.ends_with(':') { "    " } else { "  " };
        self.0.extend((!inner.0.is_empty()).then(|| head.to_owned()));
        self.0.extend(
            inner.0.iter().map(|it| if it.is_empty() { String::new() } else { [indent, it].concat() }),
        );
        self
    }

    /// Text of several lines, laid out as it is where YAML allows that.
    pub fn block(&mut self, key: &str, text: &str) -> &mut Yaml {
        match text.chars().all(|c| c == '\n' || is_printable(c)) {
            true => self.nest(&format!("{key}: |"), &Yaml(text.lines().map(str::to_owned).collect())),
            false => self.pair(key, text),
        }
    }

    pub fn text(&self) -> String {
        self.0.join("\n") + "\n"
    }
}

/// Some editors end a line at the two separators, and YAML forbids the others.
fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

pub fn one_line(text: &str) -> String {
    text.chars()
        .map(|c| if is_printable(c) { c.to_string() } else { c.escape_default().to_string() })
        .collect()
}

/// In quotes unless it is a plain word, which every YAML parser takes for text.
pub fn scalar(text: &str) -> String {
    const MEANINGFUL: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_word = text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
    if is_word && !MEANINGFUL.contains(&text.to_lowercase().as_str()) {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            _ if is_printable(c) => write!(quoted, "{c}"),
            _ => write!(quoted, "\\u{:04x}", u32::from(c)),
        };
    }
    quoted + "\""
}

pub fn list<S: AsRef<str>>(items: &[S]) -> String {
    format!("[{}]", items.iter().map(|it| scalar(it.as_ref())).collect::<Vec<_>>().join(", "))
}
