//! The ways, beyond Postgres's own, in which people write values in files.

use serde::{Deserialize, Serialize};

use crate::{Type, Zone};

/// What is known of how a text column spells its values. It travels with the column, since the writer
/// may be the first to learn the column's type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spelling {}

impl Spelling {
    /// Whether a text that the strict parser accepts for `ty` can be taken as it stands.
    pub fn trusts_strict(&self, _ty: Type) -> bool {
        true
    }

    /// Rewrites `text` for the strict parser, or gives `None` for a null. An error is the rest of a
    /// sentence that begins with the value.
    pub fn respell(&self, text: &str, _ty: Type, _zone: &Zone) -> Result<Option<String>, String> {
        Ok(Some(text.to_owned()))
    }
}
