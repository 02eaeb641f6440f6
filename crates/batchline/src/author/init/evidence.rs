//! What the values of a text column show of its type. A type is proposed only if every value keeps its meaning.

use batchline_api::{
    Type, Zone, quote,
    values::{
        Misfit, number,
        spelling::{DecimalMark, Spelling},
        time,
    },
};

const CLOCKS: [&str; 5] = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"];
/// Enough to tell numbers that begin with an `N/A` from words.
const GLANCE_VALUES: usize = 20;

/// The kinds of value that a column may hold, as far as its format tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Anything,
    /// JSON's strings. One that looks like a number was made a string on purpose.
    Strings,
    /// JSON's other values.
    Json,
}

/// One way to read a column, which stands until a value speaks against it.
struct Reading {
    ty: Type,
    spelling: Spelling,
    fitted: u64,
    objection: Option<Objection>,
    /// Of numbers: one is not a bigint, and the most digits after the point.
    is_fractional: bool,
    scale: usize,
}

struct Objection {
    /// Begins with the value.
    sentence: String,
    /// The value looks like one of this type, so a person would wonder why the column is text.
    is_close: bool,
}

pub struct Evidence {
    holds: Holds,
    /// A format was given, so 20260102 is a date if that is how it reads.
    prefers_dates: bool,
    values: u64,
    /// Numbers as the reader takes them untold, with a decimal point, and with a decimal comma.
    numbers: Vec<Reading>,
    others: Vec<Reading>,
}

#[derive(Clone)]
pub struct Proposal {
    pub ty: Type,
    pub is_json: bool,
    pub format: Option<String>,
    /// The most digits after the point.
    pub scale: usize,
    /// Why it is text, though it looks like something else. Begins with a value.
    pub doubt: Option<String>,
    pub assumption: Option<&'static str>,
}

impl Proposal {
    pub fn of(ty: Type) -> Proposal {
        Proposal { ty, is_json: false, format: None, scale: 0, doubt: None, assumption: None }
    }

    pub fn json() -> Proposal {
        Proposal { is_json: true, ..Proposal::of(Type::Text) }
    }
}

impl Evidence {
    pub fn new(holds: Holds, spelling: &Spelling, date_format: Option<&str>) -> Evidence {
        let reading = |ty, decimal: Option<DecimalMark>, format| {
            let spelling = Spelling { decimal: spelling.decimal.or(decimal), format, ..spelling.clone() };
            Reading { ty, spelling, fitted: 0, objection: None, is_fractional: false, scale: 0 }
        };
        let (mut numbers, mut others) = (Vec::new(), Vec::new());
        if holds != Holds::Strings {
            let marks = [None, Some(DecimalMark::Point), Some(DecimalMark::Comma)];
            numbers.extend(marks.map(|mark| reading(Type::Numeric, mark, None)));
            others.push(reading(Type::Boolean, None, None));
        }
        if holds != Holds::Json {
            let dated = [Type::Date, Type::Timestamp, Type::Timestamptz];
            others.extend(dated.into_iter().chain([Type::Time]).map(|ty| reading(ty, None, None)));
            for format in date_format.map_or_else(usual_formats, |date| with_clocks(date).collect()) {
                let suited = dated.into_iter().filter(|ty| Spelling::check_format(&format, *ty).is_ok());
                others.extend(suited.map(|ty| reading(ty, None, Some(format.clone()))));
            }
        }
        Evidence { holds, prefers_dates: date_format.is_some(), values: 0, numbers, others }
    }

    pub fn learn<'a>(&mut self, texts: impl Iterator<Item = &'a str> + Clone, zone: &Zone) {
        let values = texts.map(str::trim).filter(|text| !text.is_empty());
        self.values += values.clone().count() as u64;
        let is_told = self.numbers.first().is_some_and(|untold| untold.spelling.decimal.is_some());
        for reading in self.numbers.iter_mut().chain(&mut self.others).filter(|it| it.stands()) {
            reading.objection = values.clone().find_map(|text| {
                let (reason, is_close) = reading.take(text, zone, is_told).err()?;
                let first = values.clone().take(GLANCE_VALUES);
                let suited = first.clone().filter(|text| reading.respell(text, zone).is_ok()).count();
                let is_close = is_close || 2 * suited > first.count();
                Some(Objection { sentence: format!("{} {reason}", quote(text)), is_close })
            });
        }
    }

    /// The only decimal mark with which all of the column can be read.
    pub fn decimal_mark(&self) -> Option<DecimalMark> {
        match &self.numbers[..] {
            [_, point, comma] if point.stands() != comma.stands() => {
                Some(if point.stands() { DecimalMark::Point } else { DecimalMark::Comma })
            }
            _ => None,
        }
    }

    /// Whether its numbers cannot be read until the reader is told the decimal mark.
    pub fn needs_mark(&self) -> bool {
        matches!(&self.numbers[..], [untold, point, comma] if !untold.stands() && (point.stands() || comma.stands()))
    }

    /// Whether `text` could be one of the values, as the first line of a file with no header would be.
    pub fn could_hold(&self, text: &str, zone: &Zone) -> bool {
        let mut standing = self.numbers.iter().chain(&self.others).filter(|it| it.stands());
        self.values > 0 && standing.any(|reading| reading.respell(text, zone).is_ok())
    }

    /// `mark` is what the reader will be told.
    pub fn propose(&self, mark: Option<DecimalMark>) -> Proposal {
        let text = Proposal::of(Type::Text);
        if self.values == 0 {
            return Proposal { assumption: Some("text, since no value was seen"), ..text };
        }
        let (formatted, free): (Vec<_>, Vec<_>) =
            self.others.iter().filter(|it| it.stands()).partition(|it| it.spelling.format.is_some());
        if let [untold, point, comma] = &self.numbers[..]
            && (formatted.is_empty() || !self.prefers_dates)
        {
            let told = mark.map_or(untold, |mark| if mark == DecimalMark::Point { point } else { comma });
            if told.stands() && (point.stands() || comma.stands()) {
                let is_assumed = self.needs_mark() && self.decimal_mark().is_none();
                let assumption = is_assumed.then_some("read with the decimal mark that other columns show");
                return Proposal { assumption, ..told.proposal() };
            }
        }
        match (&formatted[..], free.first()) {
            // The format is kept even where this file needs none, since the next may hold 01/02.
            ([only], _) => only.proposal(),
            (_, Some(free)) => free.proposal(),
            _ if self.holds == Holds::Json => Proposal::json(),
            _ => Proposal { doubt: self.doubt().map(str::to_owned), ..text },
        }
    }

    /// What ended the reading that went furthest, unless the column never looked like anything but text.
    fn doubt(&self) -> Option<&str> {
        // Where one decimal mark or order of dates would do, the reader's own words say how to choose it.
        let is_open = |group: &[Reading]| group.iter().any(Reading::stands);
        let open = [&self.numbers, &self.others].into_iter().find(|group| is_open(group));
        let mut objections = open.into_iter().flatten().filter_map(|it| it.objection.as_ref());
        if let Some(objection) = objections.find(|it| it.is_close) {
            return Some(&objection.sentence);
        }
        let readings = self.numbers.iter().chain(&self.others).rev();
        let ended = readings.filter_map(|it| Some((it.fitted, it.objection.as_ref()?)));
        let telling = ended.filter(|(fitted, objection)| *fitted > 0 || objection.is_close);
        telling.max_by_key(|(fitted, objection)| (*fitted, objection.is_close)).map(|(_, it)| &*it.sentence)
    }
}

fn with_clocks(date: &str) -> impl Iterator<Item = String> {
    CLOCKS.iter().map(move |clock| [date, clock].concat())
}

fn usual_formats() -> Vec<String> {
    let dates = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y"];
    dates.into_iter().flat_map(with_clocks).collect()
}

impl Reading {
    fn stands(&self) -> bool {
        self.objection.is_none()
    }

    fn proposal(&self) -> Proposal {
        let ty = if self.ty == Type::Numeric && !self.is_fractional { Type::BigInt } else { self.ty };
        Proposal { format: self.spelling.format.clone(), scale: self.scale, ..Proposal::of(ty) }
    }

    /// An error is the rest of a sentence that begins with the value, and whether it came close.
    fn take(&mut self, text: &str, zone: &Zone, is_mark_told: bool) -> Result<(), (String, bool)> {
        let is_plain_integer = self.ty == Type::Numeric && text.len() <= 18 && is_digits(text);
        if !is_plain_integer {
            let strict = self.respell(text, zone).map_err(|reason| {
                let is_close = !reason.starts_with("is not a valid");
                (reason, is_close)
            })?;
            if self.ty == Type::Numeric {
                self.is_fractional |= strict.parse::<i64>().is_err();
                let fraction = strict.split_once('.').map_or("", |(_, fraction)| fraction);
                self.scale = self.scale.max(fraction.trim_end_matches('0').len());
            }
        }
        if let Some(loss) = self.loss(text, is_mark_told) {
            return Err((loss.to_owned(), true));
        }
        self.fitted += 1;
        Ok(())
    }

    /// The value in its strict form, by the rules that a run follows, less those that suit no guess.
    fn respell(&self, text: &str, zone: &Zone) -> Result<String, String> {
        let clock = text.split_once(':').map(|(_, rest)| rest.to_ascii_uppercase());
        let has_offset = clock.as_ref().map(|it| it.contains(['Z', '+', '-']) || it.ends_with(['C', 'T']));
        let has_shape = match self.ty {
            Type::Boolean => ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word)),
            _ if !text.contains(|c: char| c.is_ascii_digit()) => false,
            Type::Date => clock.is_none(),
            Type::Timestamp => has_offset != Some(true),
            Type::Timestamptz => has_offset == Some(true),
            // 3:10 may as well be minutes, or a score.
            Type::Time => clock.is_some_and(|it| it.contains(':') || it.ends_with('M')),
            _ => true,
        };
        // Dates alone are no timestamps, whatever a format could make of them.
        let is_too_wide = self.ty == Type::Timestamp && self.spelling.format.is_some() && !text.contains(':');
        if !has_shape || is_too_wide {
            return Err(Misfit::Syntax.describe(self.ty));
        }
        let strict = self.spelling.respell(text, self.ty, zone)?.unwrap_or_default();
        let parsed = match self.ty {
            Type::Numeric => number::parse_numeric(&strict).map(drop),
            Type::Date => time::parse_date(&strict).map(drop),
            Type::Time => time::parse_time(&strict).map(drop),
            Type::Timestamp => time::parse_timestamp(&strict).map(drop),
            Type::Timestamptz => time::parse_timestamptz(&strict, zone).map(drop),
            _ => Ok(()),
        };
        parsed.map(|()| strict).map_err(|misfit| misfit.describe(self.ty))
    }

    /// What a value that can be read this way would lose by it.
    fn loss(&self, text: &str, is_mark_told: bool) -> Option<&'static str> {
        if self.ty != Type::Numeric {
            let fraction = text.split_once(':').and_then(|(_, clock)| clock.split_once(['.', ',']));
            let digits = fraction.map_or("", |(_, it)| it).bytes().take_while(u8::is_ascii_digit);
            return digits.skip(6).any(|digit| digit != b'0').then_some("has digits past the microsecond");
        }
        let unsigned = text.trim_start_matches(['-', '−']);
        let is_code = |(_, exponent): (&str, &str)| !exponent.starts_with(['+', '-']);
        Some(match unsigned.as_bytes() {
            [b'0', b'0'..=b'9', ..] => "would lose its leading zero as a number",
            [b'+', rest @ ..] if rest.len() > 6 && !text.contains(['.', ',']) => "may be a phone number",
            _ if is_digits(unsigned) => return None,
            _ if text.split_once(['e', 'E']).is_some_and(is_code) && !text.contains('.') => "may be a code",
            _ if is_mark_told => return None,
            _ if text.contains(' ') && !text.contains(['.', ',']) => "may be a code, and not a number",
            _ if text.matches('.').count() > 1 && !text.contains(',') => "may be a code, and not a number",
            _ => return None,
        })
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The decimal mark to tell the reader: one that some column shows, that none contradicts, and that is usual
/// beside the file's delimiter. A column of lists such as `1,2` must not make thousands of another's `1.234`.
pub fn decimal_mark<'a>(
    columns: impl Iterator<Item = &'a Evidence> + Clone,
    semicolons: bool,
) -> Option<DecimalMark> {
    let usual = if semicolons { DecimalMark::Comma } else { DecimalMark::Point };
    let mut shown = columns.clone().filter_map(Evidence::decimal_mark).peekable();
    let is_of_use = semicolons || columns.into_iter().any(Evidence::needs_mark);
    (shown.peek().is_some() && shown.all(|mark| mark == usual) && is_of_use).then_some(usual)
}
