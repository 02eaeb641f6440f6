//! Enough of Thrift's compact protocol to check sizes before the `parquet` crate acts on them.

const DEPTH_MAX: u8 = 32;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// Every method gives `None` for bytes that are malformed or end too soon.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    /// Bytes that follow their length in four bytes.
    pub fn prefixed(&mut self) -> Option<&'a [u8]> {
        let len = u32::from_le_bytes(self.take(4)?.try_into().ok()?);
        self.take(len.into())
    }

    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn integer(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Walks a struct, and shows `see` each integer with the field ids that lead to it.
    pub fn walk(&mut self, see: &mut dyn FnMut(&[i64], i64)) -> Option<()> {
        self.value(STRUCT, 0, &mut Vec::new(), see)
    }

    fn value(
        &mut self,
        kind: u8,
        depth: u8,
        path: &mut Vec<i64>,
        see: &mut dyn FnMut(&[i64], i64),
    ) -> Option<()> {
        match kind {
            _ if depth > DEPTH_MAX => return None,
            1..=3 => _ = self.take(1)?,
            4..=6 => see(path, self.integer()?),
            7 => _ = self.take(8)?,
            8 => _ = self.varint().and_then(|len| self.take(len))?,
            LIST | 10 => {
                let head = self.take(1)?[0];
                let len = if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) };
                (0..len).try_for_each(|_| self.value(head & 15, depth + 1, path, see))?;
            }
            STRUCT => {
                let mut id = 0_i64;
                while let head @ 1.. = self.take(1)?[0] {
                    id = if head >> 4 == 0 { self.integer()? } else { id.checked_add((head >> 4).into())? };
                    path.push(id);
                    // A field's header holds a boolean itself.
                    if !matches!(head & 15, 1 | 2) {
                        self.value(head & 15, depth + 1, path, see)?;
                    }
                    path.pop();
                }
            }
            _ => return None,
        }
        Some(())
    }
}
