//! Letter case as the C.UTF-8 locale has it: one character for one, whatever stands around it.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray, cast::AsArray};
use arrow_buffer::OffsetBuffer;
use batchline_api::Result;

use crate::kernel::{Answer, Call, Fault, Row, arrow_failure, check_room};

pub fn upper(letter: char) -> char {
    let shifted = |by| char::from_u32(u32::from(letter) + by).unwrap_or(letter);
    let mut full = letter.to_uppercase();
    match letter {
        // Greek letters with an iota below, whose full upper case is two letters.
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => shifted(8),
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => shifted(9),
        _ if full.len() > 1 => letter,
        _ => full.next().unwrap_or(letter),
    }
}

pub fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

pub fn map_case(call: &mut Call, ascii: impl Fn(&u8) -> u8, any: fn(char) -> char) -> Result<ArrayRef> {
    let texts = call.args[0].array.as_string::<i32>();
    let (offsets, start) = (texts.offsets(), texts.offsets()[0]);
    let bytes = &texts.value_data()[start as usize..offsets[texts.len()] as usize];
    if !bytes.is_ascii() {
        return call.texts(call.strict(), |row, out| {
            out.extend(row.text(0).chars().map(any));
            Ok(())
        });
    }
    check_room(bytes.len(), call.room)?;
    let offsets = if start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    let mapped: Vec<u8> = bytes.iter().map(ascii).collect();
    Ok(Arc::new(StringArray::try_new(offsets, mapped.into(), texts.nulls().cloned()).map_err(arrow_failure)?))
}

pub fn initcap(row: &Row, out: &mut String) -> Answer<()> {
    let mut in_word = false;
    for letter in row.text(0).chars() {
        out.push(if in_word { lower(letter) } else { upper(letter) });
        in_word = is_word_part(letter)?;
    }
    Ok(())
}

/// Letters and decimal digits. Rust cannot tell a script's digits from its other signs for numbers.
fn is_word_part(character: char) -> Answer<bool> {
    match u32::from(character) {
        _ if character.is_alphabetic() => Ok(true),
        _ if !character.is_numeric() => Ok(false),
        0x30..=0x39 | 0x660..=0x669 | 0x6f0..=0x6f9 | 0x966..=0x96f | 0xe50..=0xe59 | 0xff10..=0xff19 => {
            Ok(true)
        }
        0x80..=0xff | 0x2000..=0x33ff => Ok(false),
        _ => Err(Fault::Other(format!("`initcap` cannot tell whether {character} is part of a word"))),
    }
}
