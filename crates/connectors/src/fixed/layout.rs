//! The fields of a fixed-width record, as a job declares them.

use std::collections::HashSet;

use batchline_api::{
    Failure, Node, Result, Type, quote,
    values::{number::DECIMAL_DIGITS_MAX, spelling::Spelling},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::json::COLUMNS_MAX;
use crate::schema;

const RECORD_WIDTH_MAX: usize = 1 << 20;

/// What a width counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    Bytes,
    Chars,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// The column. A filler has none.
    pub name: Option<String>,
    /// In bytes, or as `unit` says.
    pub width: usize,
    /// Default: text.
    #[serde(rename = "type")]
    #[schemars(with = "Option<schema::TypeName>")]
    pub ty: Option<Type>,
    /// How many of the last digits come after a point that is not written.
    #[serde(default)]
    pub implied_decimals: u8,
    /// The last digit carries the sign, as in COBOL: `{` and `A` to `I`, or `}` and `J` to `R` for minus.
    #[serde(default)]
    pub overpunch: bool,
    /// How a date or time is written, such as `%Y%m%d`.
    pub format: Option<String>,
    /// What every record holds here, less its padding, such as the mark of a trailer.
    pub value: Option<String>,
}

/// The fields of one kind of record, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Fields {
    pub all: Vec<Field>,
    pub width: usize,
    /// In the job file.
    pub line: u32,
}

impl Field {
    /// The declared type, or else the one that the other keys imply.
    pub fn column_type(&self) -> Type {
        self.ty.unwrap_or(match self.implied_decimals {
            0 if !self.overpunch => Type::Text,
            _ if self.width > DECIMAL_DIGITS_MAX.into() => Type::Numeric,
            scale => Type::Decimal { precision: scale.max(self.width as u8), scale },
        })
    }

    fn check(&self) -> Result<(), String> {
        let ty = self.column_type();
        if !(1..=RECORD_WIDTH_MAX).contains(&self.width) {
            return Err(format!("`width` must be from 1 to {RECORD_WIDTH_MAX}"));
        }
        if self.name.as_deref() == Some("") {
            return Err("a name cannot be empty; a filler has no `name`".to_owned());
        }
        if self.implied_decimals > DECIMAL_DIGITS_MAX {
            return Err(format!("`implied_decimals` can be at most {DECIMAL_DIGITS_MAX}"));
        }
        if self.implied_decimals > 0 && (!ty.is_number() || ty.is_integer()) {
            return Err(format!("`implied_decimals` needs a type with decimals, and this field is {ty}"));
        }
        if self.overpunch && !ty.is_number() {
            return Err(format!("`overpunch` is for numbers, and this field is {ty}"));
        }
        if let Some(value) = self.value.as_ref().filter(|value| value.chars().count() > self.width) {
            return Err(format!("{} does not fit a width of {}", quote(value), self.width));
        }
        self.format.iter().try_for_each(|format| Spelling::check_format(format, ty))
    }
}

impl Fields {
    /// All but the fillers.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.all.iter().filter_map(|field| Some((field.name.as_deref()?, field)))
    }

    fn read(node: &Node) -> Result<Fields> {
        let nodes: Vec<Node> = if node.is_list() { node.read()? } else { Vec::new() };
        if !(1..=COLUMNS_MAX).contains(&nodes.len()) {
            return Err(Failure::invalid(format!("expected a list of 1 to {COLUMNS_MAX} fields"))
                .advise("write them as in `[{ name: code, width: 4 }, { width: 2 }]`"));
        }
        let (mut all, mut names) = (Vec::new(), HashSet::new());
        for node in &nodes {
            let (field, refuse) = (node.read::<Field>()?, |it| Failure::invalid(it).on_line(node.line));
            field.check().map_err(refuse)?;
            if let Some(name) = field.name.as_ref().filter(|&name| !names.insert(name.clone())) {
                return Err(refuse(format!("two fields are named `{name}`")));
            }
            all.push(field);
        }
        match all.iter().map(|field| field.width).sum() {
            width @ ..=RECORD_WIDTH_MAX => Ok(Fields { all, width, line: node.line }),
            _ => Err(Failure::invalid(format!("the widths add up to more than {RECORD_WIDTH_MAX}"))),
        }
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
        Node::read_with(deserializer, Fields::read)
    }
}
