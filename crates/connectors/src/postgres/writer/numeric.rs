//! The binary form of `numeric`: a header, then digits in base 10,000 that meet at the decimal point.
//! The server strips zero digits from both ends.

use batchline_api::values::number::write_decimal;

const BASE: u64 = 10_000;
const NEGATIVE: u16 = 0x4000;

/// The field's length, then the count of digits, the first one's weight, the sign and the scale.
#[inline]
fn header(digits: usize, fraction_digits: usize, negative: bool, scale: usize) -> [u8; 12] {
    let weight = digits.wrapping_sub(fraction_digits + 1) as u16;
    let words =
        [0, 8 + 2 * digits as u16, digits as u16, weight, if negative { NEGATIVE } else { 0 }, scale as u16];
    let mut bytes = [0; 12];
    bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(pair, word)| *pair = word.to_be_bytes());
    bytes
}

/// Writes `scaled` divided by ten to the `scale`.
#[inline]
pub fn put_scaled(out: &mut Vec<u8>, scaled: i128, scale: u8) {
    let padding = [1, 1000, 100, 10][usize::from(scale % 4)];
    let Some(padded) = u64::try_from(scaled.unsigned_abs()).ok().and_then(|it| it.checked_mul(padding))
    else {
        return put_wide(out, scaled, scale);
    };
    // The digits gather in a register, the most significant at the top. Copying all of it and then cutting
    // is quicker than a copy whose length varies.
    let (mut rest, mut digits, mut count) = (padded, 0_u128, 0);
    while rest > 0 {
        digits = digits >> 16 | u128::from(rest % BASE) << 112;
        (rest, count) = (rest / BASE, count + 1);
    }
    let end = out.len() + 12 + 2 * count;
    out.extend_from_slice(&header(count, usize::from(scale).div_ceil(4), scaled < 0, scale.into()));
    out.extend_from_slice(&digits.to_be_bytes());
    out.truncate(end);
}

#[cold]
fn put_wide(out: &mut Vec<u8>, scaled: i128, scale: u8) {
    let mut text = String::new();
    write_decimal(&mut text, scaled, scale);
    put_plain(out, &text);
}

/// Takes digits with perhaps a minus and a point, and no more of them than our parser lets through.
pub fn put_plain(out: &mut Vec<u8>, text: &str) {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole_digits, fraction_digits) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    out.extend(header(
        whole_digits + fraction_digits,
        fraction_digits,
        unsigned.len() < text.len(),
        fraction.len(),
    ));
    let value = |group: &[u8]| group.iter().fold(0, |value, digit| value * 10 + u16::from(digit & 0xf));
    for group in whole.as_bytes().rchunks(4).rev() {
        out.extend(value(group).to_be_bytes());
    }
    for group in fraction.as_bytes().chunks(4) {
        out.extend((value(group) * 10_u16.pow(4 - group.len() as u32)).to_be_bytes());
    }
}
