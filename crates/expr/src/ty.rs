//! The types of expressions, and Postgres's rules for mixing them.

use std::fmt;

use arrow_schema::{DataType, IntervalUnit};
use batchline_api::{Type, arrow_type, values::number::DECIMAL_DIGITS_MAX};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    Of(Type),
    Interval,
    /// A quoted literal or a null, held as text until its surroundings give it a type.
    Unknown,
}

pub const TEXT: Ty = Ty::Of(Type::Text);
pub const BOOLEAN: Ty = Ty::Of(Type::Boolean);
pub const SMALLINT: Ty = Ty::Of(Type::SmallInt);
pub const INTEGER: Ty = Ty::Of(Type::Integer);
pub const BIGINT: Ty = Ty::Of(Type::BigInt);
pub const NUMERIC: Ty = Ty::Of(Type::Numeric);
pub const REAL: Ty = Ty::Of(Type::Real);
pub const DOUBLE: Ty = Ty::Of(Type::Double);
pub const DATE: Ty = Ty::Of(Type::Date);
pub const TIME: Ty = Ty::Of(Type::Time);
pub const TIMESTAMP: Ty = Ty::Of(Type::Timestamp);
pub const TIMESTAMPTZ: Ty = Ty::Of(Type::Timestamptz);
pub const INTERVAL: Ty = Ty::Interval;

/// Along each ladder a value converts upwards with no cast. The top is the preferred type.
const LADDERS: [&[Ty]; 2] =
    [&[SMALLINT, INTEGER, BIGINT, NUMERIC, REAL, DOUBLE], &[DATE, TIMESTAMP, TIMESTAMPTZ]];

impl Ty {
    /// Room for `whole` digits before the point and `scale` after it, if 128 bits have that.
    pub fn decimal(whole: u8, scale: u8) -> Option<Ty> {
        let precision = whole.checked_add(scale)?.max(1);
        (precision <= DECIMAL_DIGITS_MAX).then_some(Ty::Of(Type::Decimal { precision, scale }))
    }

    /// The most digits before the point, and the digits after it, of a type with a fixed scale.
    pub fn digits(self) -> Option<(u8, u8)> {
        match self {
            SMALLINT => Some((5, 0)),
            INTEGER => Some((10, 0)),
            BIGINT => Some((19, 0)),
            Ty::Of(Type::Decimal { precision, scale }) => Some((precision.saturating_sub(scale), scale)),
            _ => None,
        }
    }

    pub fn scale(self) -> u8 {
        self.digits().map_or(0, |(_, scale)| scale)
    }

    /// The type as Postgres's overloads see it, to which every decimal is `numeric`.
    pub fn base(self) -> Ty {
        if self.is_decimal() { NUMERIC } else { self }
    }

    /// The type of a column that holds such results.
    pub fn stored(self) -> Type {
        match self {
            Ty::Of(ty) => ty,
            Ty::Interval | Ty::Unknown => Type::Text,
        }
    }

    pub fn arrow(self) -> DataType {
        match self {
            Ty::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            _ => arrow_type(self.stored()),
        }
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Ty::Of(Type::Decimal { .. }))
    }

    pub fn is_integer(self) -> bool {
        self.stored().is_integer()
    }

    pub fn is_float(self) -> bool {
        self.stored().is_float()
    }

    pub fn is_number(self) -> bool {
        self.stored().is_number()
    }

    pub fn is_preferred(self) -> bool {
        matches!(self, DOUBLE | TIMESTAMPTZ)
    }

    pub fn converts_to(self, other: Ty) -> bool {
        let (from, to) = (self.base(), other.base());
        let climbs = |ladder: &&[Ty]| ladder.iter().skip_while(|ty| **ty != from).any(|ty| *ty == to);
        from == to || from == Ty::Unknown || LADDERS.iter().any(climbs)
    }

    /// The type of a `case` with both among its results. Each value keeps its own scale.
    pub fn common(self, other: Ty) -> Option<Ty> {
        let wider = if self.converts_to(other) { other } else { other.converts_to(self).then_some(self)? };
        Some(match (self, other) {
            _ if wider.base() != NUMERIC => wider,
            _ if self.scale() == other.scale() => self.holding(other),
            _ => NUMERIC,
        })
    }

    /// The type in which an operator works on both.
    pub fn shared(self, other: Ty) -> Option<Ty> {
        Some(match self.common(other)? {
            REAL if self.is_number() && other.is_number() && self != other => DOUBLE,
            NUMERIC => self.holding(other),
            common => common,
        })
    }

    /// A decimal that holds every value of both, or else `numeric`.
    fn holding(self, other: Ty) -> Ty {
        let digits = self.digits().zip(other.digits());
        digits.and_then(|(a, b)| Ty::decimal(a.0.max(b.0), a.1.max(b.1))).unwrap_or(NUMERIC)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ty::Of(ty) => ty.fmt(f),
            Ty::Interval => f.write_str("interval"),
            Ty::Unknown => f.write_str("unknown"),
        }
    }
}
