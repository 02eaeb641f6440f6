//! Comparisons, and what rests on them.

use std::{cmp::Ordering, sync::Arc};

use arrow_array::{ArrayRef, BooleanArray, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use batchline_api::Result;

use crate::{
    kernel::{
        Answer, Call,
        Kernel::{self, Whole},
        Row, Series, arrow_failure,
    },
    ty::*,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// Equal, or both null.
    Same,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Comparison::Equal => "=",
            Comparison::Unequal => "<>",
            Comparison::Less => "<",
            Comparison::AtMost => "<=",
            Comparison::Greater => ">",
            Comparison::AtLeast => ">=",
            Comparison::Same => "is not distinct from",
        }
    }
}

pub const NOT: Kernel = Whole(|call| {
    Ok(Arc::new(arrow_arith::boolean::not(call.args[0].array.as_boolean()).map_err(arrow_failure)?))
});
pub const IS_NULL: Kernel =
    Whole(|call| Ok(Arc::new(BooleanArray::new(!&call.args[0].valid(call.len()), None))));
pub const GREATEST: Kernel = Whole(|call| extreme(call, Comparison::Greater));
pub const LEAST: Kernel = Whole(|call| extreme(call, Comparison::Less));

pub fn compare(call: &mut Call, how: Comparison) -> Result<BooleanArray> {
    let (left, right) = (&call.args[0], &call.args[1]);
    let (by_arrow, holds): (fn(_, _) -> _, fn(_) -> _) = match how {
        Comparison::Equal => (cmp::eq, Ordering::is_eq),
        Comparison::Unequal => (cmp::neq, Ordering::is_ne),
        Comparison::Less => (cmp::lt, Ordering::is_lt),
        Comparison::AtMost => (cmp::lt_eq, Ordering::is_le),
        Comparison::Greater => (cmp::gt, Ordering::is_gt),
        Comparison::AtLeast => (cmp::gt_eq, Ordering::is_ge),
        Comparison::Same => {
            let both_null = !&(&left.valid(call.len()) | &right.valid(call.len()));
            let equal = where_true(compare(call, Comparison::Equal)?);
            return Ok(BooleanArray::new(&equal | &both_null, None));
        }
    };
    match left.ty {
        NUMERIC | REAL | DOUBLE | INTERVAL => Ok(call.booleans(|row| order(row).map(holds))),
        _ => by_arrow(left, right).map_err(arrow_failure),
    }
}

pub fn where_true(truths: BooleanArray) -> BooleanBuffer {
    match truths.into_parts() {
        (values, Some(nulls)) => &values & nulls.inner(),
        (values, None) => values,
    }
}

/// For the types that Arrow orders otherwise. In Postgres -0 equals 0, and NaN is above all else.
fn order(row: &Row) -> Answer<Ordering> {
    Ok(match row.args[0].ty {
        NUMERIC => row.numeric(0)?.cmp(&row.numeric(1)?),
        INTERVAL => row.interval(0).length().cmp(&row.interval(1).length()),
        _ => {
            let (a, b) = (row.float(0), row.float(1));
            a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
        }
    })
}

/// Passes over nulls. Of equal values the first stands.
fn extreme(call: &mut Call, better: Comparison) -> Result<ArrayRef> {
    let mut best = Series::null(call.result);
    for arg in call.args {
        let pair = [arg.clone(), best];
        let mut contest = Call { args: &pair, faults: Vec::new(), ..*call };
        let unset = !&pair[1].valid(call.len());
        let chosen =
            if pair[1].scalar { unset } else { &where_true(compare(&mut contest, better)?) | &unset };
        call.faults.append(&mut contest.faults);
        best = arg.or_else(&chosen, &pair[1], call.room)?;
    }
    Ok(best.array)
}
