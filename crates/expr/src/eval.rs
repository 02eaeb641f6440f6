//! Computes a typed tree a column at a time.
//!
//! Every node is told which rows are live. `case`, `coalesce`, `and` and `or` narrow that set, and a
//! fault counts only in a live row, which is how they guard what stands inside them.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use batchline_api::{Result, Scope};

use crate::{
    kernel::{BATCH_TEXT_BYTES_MAX, Call, Kernel, Series, filled, text_bytes},
    ty::{BOOLEAN, Ty},
};

#[derive(Clone)]
pub struct Typed {
    pub ty: Ty,
    pub op: Op,
}

#[derive(Clone)]
pub enum Op {
    Constant(Series),
    /// A bound value that its step never came to: a null that suits any function.
    Absent,
    Column(usize),
    Call(Kernel, Vec<Typed>),
    /// Conditions and results in turn, and last the result for the remaining rows.
    Case(Vec<Typed>),
    Coalesce(Vec<Typed>),
    /// `or` if the deciding value is true, and `and` if it is false.
    Logic(bool, Vec<Typed>),
    /// Computes the first once, for the second to use as [`Op::Operand`].
    With(Box<[Typed; 2]>),
    Operand,
}

pub struct Evaluator<'a> {
    columns: &'a [ArrayRef],
    scope: &'a Scope,
    operands: Vec<Series>,
    pub room: usize,
    /// The first fault of each row.
    pub faults: BTreeMap<usize, String>,
}

impl<'a> Evaluator<'a> {
    pub fn new(columns: &'a [ArrayRef], scope: &'a Scope) -> Self {
        let room = BATCH_TEXT_BYTES_MAX.saturating_sub(columns.iter().map(|column| text_bytes(column)).sum());
        Evaluator { columns, scope, operands: Vec::new(), room, faults: BTreeMap::new() }
    }

    pub fn eval(&mut self, typed: &Typed, live: &BooleanBuffer) -> Result<Series> {
        let (ty, room) = (typed.ty, self.room);
        let series = match &typed.op {
            Op::Constant(series) => Ok(series.clone()),
            Op::Absent => Ok(Series::null(ty)),
            Op::Column(index) => Ok(Series { ty, array: self.columns[*index].clone(), scalar: false }),
            Op::Call(kernel, args) => self.call(*kernel, args, ty, live),
            Op::Case(parts) => self.case(parts, ty, live),
            Op::Coalesce(args) => self.coalesce(args, ty, live),
            Op::Logic(deciding, terms) => self.logic(*deciding, terms, live),
            Op::With(parts) => self.with(parts, live),
            Op::Operand => Ok(self.operands[self.operands.len() - 1].clone()),
        };
        self.room = room;
        series
    }

    /// Evaluates something that is kept while more is computed, and so takes up room.
    fn hold(&mut self, typed: &Typed, live: &BooleanBuffer) -> Result<Series> {
        let series = self.eval(typed, live)?;
        if !matches!(typed.op, Op::Column(_) | Op::Operand) {
            self.room = self.room.saturating_sub(text_bytes(&series.array));
        }
        Ok(series)
    }

    fn with(&mut self, [operand, body]: &[Typed; 2], live: &BooleanBuffer) -> Result<Series> {
        let operand = self.hold(operand, live)?;
        self.operands.push(operand);
        let series = self.eval(body, live);
        self.operands.pop();
        series
    }

    fn call(&mut self, kernel: Kernel, args: &[Typed], result: Ty, live: &BooleanBuffer) -> Result<Series> {
        let args = args.iter().map(|arg| self.hold(arg, live)).collect::<Result<Vec<_>>>()?;
        let scalar = args.iter().all(|arg| arg.scalar);
        let wanted = if scalar { filled(true, 1) } else { live.clone() };
        let mut call = Call {
            args: &args,
            result,
            scope: self.scope,
            live: &wanted,
            room: self.room,
            faults: Vec::new(),
        };
        let array = call.run(kernel)?;
        for (index, reason) in call.faults {
            if scalar {
                live.set_indices()
                    .for_each(|index| _ = self.faults.entry(index).or_insert_with(|| reason.clone()));
            } else if live.value(index) {
                self.faults.entry(index).or_insert(reason);
            }
        }
        Ok(Series { ty: result, array, scalar })
    }

    fn case(&mut self, parts: &[Typed], ty: Ty, live: &BooleanBuffer) -> Result<Series> {
        let (mut result, mut open, room) = (Series::null(ty), live.clone(), self.room);
        for branch in parts.chunks(2) {
            let chosen = match branch {
                [condition, _] => &self.eval(condition, &open)?.is(true, live.len()) & &open,
                _ => open.clone(),
            };
            if chosen.count_set_bits() > 0 {
                result = self.eval(&branch[branch.len() - 1], &chosen)?.or_else(&chosen, &result, room)?;
                self.room = room.saturating_sub(text_bytes(&result.array));
                open = &open ^ &chosen;
            }
        }
        Ok(result)
    }

    fn coalesce(&mut self, args: &[Typed], ty: Ty, live: &BooleanBuffer) -> Result<Series> {
        let (mut result, mut open, room) = (Series::null(ty), live.clone(), self.room);
        for (position, arg) in args.iter().enumerate() {
            if open.count_set_bits() == 0 {
                break;
            }
            let next = self.eval(arg, &open)?;
            result = if position == 0 { next } else { next.or_else(&open, &result, room)? };
            self.room = room.saturating_sub(text_bytes(&result.array));
            open = &open & &!&result.valid(live.len());
        }
        Ok(result)
    }

    fn logic(&mut self, deciding: bool, terms: &[Typed], live: &BooleanBuffer) -> Result<Series> {
        let (mut open, mut known) = (live.clone(), live.clone());
        for term in terms {
            let term = self.eval(term, &open)?;
            open = &open & &!&term.is(deciding, live.len());
            known = &known & &term.valid(live.len());
        }
        let decided = !&open;
        let nulls = Some(NullBuffer::new(&known | &decided)).filter(|nulls| nulls.null_count() > 0);
        let array = BooleanArray::new(if deciding { decided } else { open }, nulls);
        Ok(Series { ty: BOOLEAN, array: Arc::new(array), scalar: false })
    }
}
