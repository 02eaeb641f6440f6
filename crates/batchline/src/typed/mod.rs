//! Rows as serde types.

use batchline_api::{BadRow, Cx, Failure, Result, Rows, Sifted, Value, Zone};
use serde::{Serialize, de::DeserializeOwned};

/// Each row that fits `T` with its origin, and the others. Fails, even with no rows, if a column is missing.
pub(crate) fn decode<T: DeserializeOwned>(_cx: &Cx, _rows: &Rows) -> Result<(Vec<(u32, T)>, Vec<BadRow>)> {
    Err(Failure::fatal("typed rows are not ready"))
}

/// The columns are those of `T`, even with no items.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(_cx: &Cx, _items: &[(u32, T)]) -> Result<Sifted> {
    Err(Failure::fatal("typed rows are not ready"))
}

pub(crate) fn decode_value<T: DeserializeOwned>(_value: &Value, _zone: &Zone) -> Result<T, String> {
    Err("typed rows are not ready".to_owned())
}
