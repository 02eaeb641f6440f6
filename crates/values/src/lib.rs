//! Column types and their text forms.
//!
//! The parsers in [`number`] and [`time`] are strict: whatever they accept, Postgres accepts and reads
//! as the same value. [`spelling`] covers the other ways in which people write values in files.

mod digits;
pub mod number;
pub mod spelling;
pub mod time;
mod types;
mod value;

pub use digits::Page;
pub use time::Zone;
pub use types::Type;
pub use value::{Value, Values};

/// Why a text is not a value of some type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    Syntax,
    Range,
}

impl Misfit {
    /// The rest of a sentence that begins with the value.
    pub fn describe(self, ty: Type) -> String {
        match self {
            Misfit::Syntax => format!("is not a valid {ty}"),
            Misfit::Range => format!("is out of range for {ty}"),
        }
    }
}

pub type Parsed<T> = Result<T, Misfit>;

pub fn parse_boolean(text: &str) -> Parsed<bool> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word));
    if is_one_of(["t", "true", "y", "yes", "on", "1"]) {
        Ok(true)
    } else if is_one_of(["f", "false", "n", "no", "off", "0"]) {
        Ok(false)
    } else {
        Err(Misfit::Syntax)
    }
}
