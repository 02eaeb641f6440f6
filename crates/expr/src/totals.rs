//! `sum`, `count`, `min` and `max`, in forms that give one answer however the rows are cut into chunks.

use std::{cmp::Ordering, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType,
    cast::AsArray,
    types::{Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type},
};
use arrow_ord::ord::make_comparator;
use batchline_api::{
    Column, Cx, Failure, Fold, Located, Result, Rows, Setup, Sifted, Total, Totals, Type, Value, Zone,
    convert, type_of, values::number,
};
use bigdecimal::{BigDecimal, num_bigint::BigInt};
use indexmap::IndexMap;

use crate::{
    bind::Binder,
    eval::Typed,
    expression::{Expression, abridge},
    functions::numeric,
    kernel::{Kernel, arrow_failure},
    syntax,
    ty::*,
};

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Sum,
    Count,
    Min,
    Max,
}

struct Aggregate {
    function: Function,
    /// `None` for `count(*)`.
    argument: Option<Expression>,
}

pub struct Aggregates(IndexMap<String, Aggregate>);

impl Aggregates {
    pub fn parse(totals: &IndexMap<String, Located<String>>, setup: &Setup<'_>) -> Result<Aggregates> {
        let parsed = totals.iter().map(|(name, text)| {
            Ok((name.clone(), Aggregate::parse(text, setup).map_err(|failure| failure.on_line(text.line))?))
        });
        parsed.collect::<Result<_>>().map(Aggregates)
    }
}

impl Aggregate {
    fn parse(text: &Located<String>, setup: &Setup<'_>) -> Result<Aggregate> {
        let (tree, values) = syntax::parse(text)?;
        let (name, argument) = syntax::aggregate(&tree).unwrap_or_default();
        let function = match (name.as_str(), argument) {
            ("count", _) => Function::Count,
            ("sum", Some(_)) => Function::Sum,
            ("min", Some(_)) => Function::Min,
            ("max", Some(_)) => Function::Max,
            _ => {
                return Err(Failure::invalid(format!("{} is not a total", abridge(text))).advise(
                    "write sum(a), count(*), count(a), min(a) or max(a), with any arithmetic inside",
                ));
            }
        };
        let argument = argument.map(|tree| Expression::from_tree(tree, values, text.line)?.checked(setup));
        Ok(Aggregate { function, argument: argument.transpose()? })
    }
}

impl Function {
    /// Refuses a type that does not suit, and makes a fault of each value that could not be folded.
    fn admit(self, binder: &Binder, argument: Typed) -> Result<Typed> {
        let ty = argument.ty;
        match (self, ty) {
            (Function::Count, _) => Ok(argument),
            (_, NUMERIC) => binder.apply(Kernel::Numeric(|row| row.numeric(0)), vec![argument], ty),
            (Function::Sum, REAL | DOUBLE) => {
                Err(Failure::invalid(format!("a sum of {ty} would change with the order of the rows"))
                    .advise("cast it, as in sum(a::numeric)"))
            }
            (Function::Sum, Ty::Unknown) => binder.cast(argument, NUMERIC),
            (Function::Sum, _) if !ty.is_number() => {
                let advice = binder.advice_to_declare([&argument], NUMERIC);
                Err(Failure::invalid(format!("`sum` does not take {ty}"))
                    .advise(advice.unwrap_or_else(|| "give it a number".to_owned())))
            }
            (_, BOOLEAN | INTERVAL) => Err(Failure::invalid(format!("`min` and `max` do not take {ty}"))
                .advise("make it a number, as in a::integer or extract(epoch from a)")),
            (_, DATE | TIMESTAMP | TIMESTAMPTZ) => {
                binder.apply(Kernel::Int(|row| Ok(row.int(0))), vec![argument], ty)
            }
            _ => Ok(argument),
        }
    }
}

impl Totals for Aggregates {
    fn arguments(&self, cx: &Cx, rows: &Rows) -> Result<Sifted> {
        let (mut columns, mut bad) = (Vec::new(), Vec::new());
        for (name, Aggregate { function, argument }) in &self.0 {
            let Some(argument) = argument else { continue };
            let admit = |binder: &Binder| function.admit(binder, binder.bind(&argument.tree)?);
            let computed = argument.compute(&cx.scope, rows, admit)?;
            bad.extend(computed.bad_rows(&format!("total {name}"), &cx.scope, rows));
            columns.push((Arc::new(Column::field(name, computed.ty)), computed.array));
        }
        Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
    }

    fn fold(&self, _: &Cx, arguments: &Rows) -> Result<IndexMap<String, Total>> {
        let total = |name: &String, function| {
            let column = match arguments.batch.schema_ref().fields().find(name) {
                Some((index, field)) => {
                    Some(Column { ty: type_of(field)?, array: arguments.batch.column(index).clone() })
                }
                None => None,
            };
            let nulls = column.as_ref().map_or(0, |column| column.array.null_count());
            let (fold, value) = match function {
                Function::Count => (Fold::Sum, Some(Ok(Value::count((arguments.len() - nulls) as u64)))),
                Function::Sum => (Fold::Sum, column.map(|column| sum(&column))),
                Function::Min => (Fold::Min, column.map(|column| extreme(&column, Ordering::Less))),
                Function::Max => (Fold::Max, column.map(|column| extreme(&column, Ordering::Greater))),
            };
            Ok((name.clone(), Total { fold, value: value.unwrap_or(Ok(Value::null(Type::Text)))? }))
        };
        self.0.iter().map(|(name, aggregate)| total(name, aggregate.function)).collect()
    }
}

fn sum(Column { ty, array }: &Column) -> Result<Value> {
    if array.null_count() == array.len() {
        return Ok(Value::null(Type::Numeric));
    }
    let total = match *ty {
        Type::SmallInt => sum_integers::<Int16Type>(array).into(),
        Type::Integer => sum_integers::<Int32Type>(array).into(),
        Type::BigInt => sum_integers::<Int64Type>(array).into(),
        Type::Decimal { scale, .. } => {
            // The halves are added apart, so that neither can overflow.
            let high = sum_by::<Decimal128Type>(array, |value| value >> 64);
            let low = sum_by::<Decimal128Type>(array, |value| (value as u64).into());
            BigDecimal::new((BigInt::from(high) << 64) + low, scale.into())
        }
        _ => array.as_string::<i32>().iter().flatten().try_fold(BigDecimal::default(), |total, text| {
            let value = number::parse_numeric(text)
                .map_err(|misfit| Failure::fatal(format!("a value to sum {}", misfit.describe(*ty))))?;
            Ok::<_, Failure>(numeric::add(total, value))
        })?,
    };
    let mut text = String::new();
    number::write_numeric(&mut text, &total);
    Ok(Value { ty: Type::Numeric, text: Some(text) })
}

fn sum_integers<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> BigInt {
    sum_by::<T>(array, Into::into).into()
}

fn sum_by<T: ArrowPrimitiveType>(array: &ArrayRef, part: impl Fn(T::Native) -> i128) -> i128 {
    let values = array.as_primitive::<T>().values();
    match array.nulls() {
        None => values.iter().map(|&value| part(value)).sum(),
        Some(nulls) => nulls.valid_indices().map(|index| part(values[index])).sum(),
    }
}

fn extreme(column: &Column, wanted: Ordering) -> Result<Value> {
    let (ty, array) = (column.ty, &column.array);
    // Arrow would order `numeric` as text, and a NaN by its sign, so those are left to `Value::compare`.
    let candidates = if ty == Type::Numeric || (ty.is_float() && has_nan(array)) {
        array.clone()
    } else {
        let order = make_comparator(array, array, Default::default()).map_err(arrow_failure)?;
        let nulls = array.nulls();
        let valid = (0..array.len()).filter(|&index| nulls.is_none_or(|nulls| nulls.is_valid(index)));
        let best = valid.reduce(|best, index| if order(index, best) == wanted { index } else { best });
        best.map_or_else(|| array.slice(0, 0), |index| array.slice(index, 1))
    };
    let texts = convert::to_text(&Column { ty, array: candidates }, &Zone::default());
    let values = texts.iter().flatten().map(|text| Value { ty, text: Some(text.to_owned()) });
    let best = values.reduce(|best, value| if value.compare(&best) == Some(wanted) { value } else { best });
    Ok(best.unwrap_or(Value::null(ty)))
}

fn has_nan(array: &ArrayRef) -> bool {
    array
        .as_primitive_opt::<Float32Type>()
        .is_some_and(|reals| reals.values().iter().any(|real| real.is_nan()))
        || array
            .as_primitive_opt::<Float64Type>()
            .is_some_and(|doubles| doubles.values().iter().any(|double| double.is_nan()))
}
