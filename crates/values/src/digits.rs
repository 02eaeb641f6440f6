//! Prints digits by hand: through `fmt`, they are most of an export's work.

/// Where a value is printed. A whole column goes into bytes, which are then proved to be text only once.
pub trait Page {
    fn put(&mut self, ascii: &[u8]);
}

impl Page for Vec<u8> {
    #[inline]
    fn put(&mut self, ascii: &[u8]) {
        self.extend_from_slice(ascii);
    }
}

impl Page for String {
    #[inline]
    fn put(&mut self, ascii: &[u8]) {
        self.extend(ascii.iter().copied().map(char::from));
    }
}

/// Fills `places` with the last digits of `value`.
#[inline]
pub(crate) fn fill(places: &mut [u8], mut value: u64) {
    for place in places.iter_mut().rev() {
        (*place, value) = (b'0' + (value % 10) as u8, value / 10);
    }
}
