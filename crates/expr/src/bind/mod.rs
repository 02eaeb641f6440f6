//! Gives an expression its types, by Postgres's rules, and works out its constant parts.

mod calls;

use std::cell::{Cell, RefCell};

use arrow_array::{Array, StringArray, cast::AsArray};
use arrow_schema::Fields;
use batchline_api::{Failure, Result, Scope, Type, suggest, type_of, values::number};

use crate::{
    eval::{Evaluator, Op, Typed},
    functions::{
        cast,
        compare::{self, Comparison},
    },
    kernel::{Kernel, Series, filled, text_bytes},
    syntax::{Expr, Name},
    ty::*,
};

const CONSTANT_BYTES_MAX: usize = 64 << 20;

/// An exact match, or else the one column that differs from an unquoted name only in letter case.
pub fn find_column(fields: &Fields, name: &Name) -> Result<usize> {
    if let Some((index, _)) = fields.find(&name.text) {
        return Ok(index);
    }
    let lower = name.text.to_lowercase();
    let mut alike = (0..fields.len()).filter(|&index| fields[index].name().to_lowercase() == lower);
    match (alike.next(), alike.next()) {
        (Some(index), None) if !name.quoted => Ok(index),
        _ => Err(Failure::invalid(format!("there is no column `{}`", name.text)).advise(
            if fields.is_empty() {
                format!("write :{0} for a parameter, or '{0}' for text", name.text)
            } else {
                suggest(&name.text, fields.iter().map(|field| field.name()))
            },
        )),
    }
}

pub struct Binder<'a> {
    fields: &'a Fields,
    scope: &'a Scope,
    /// With bound values a constant that fails may be guarded, as in `case when :n > 0 then 1 / :n end`.
    has_values: bool,
    /// The text of all the constants worked out so far.
    folded_bytes: Cell<usize>,
    /// The columns that were met, in order.
    pub used: RefCell<Vec<usize>>,
}

impl<'a> Binder<'a> {
    pub fn new(fields: &'a Fields, scope: &'a Scope, has_values: bool) -> Self {
        Binder { fields, scope, has_values, folded_bytes: Cell::new(0), used: RefCell::default() }
    }

    pub fn bind(&self, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Column(name) => self.column(name),
            Expr::Value(name) => self.value(name),
            Expr::Number(digits) => self.cast(literal(Some(digits)), number_type(digits)),
            Expr::Literal(text) => Ok(literal(text.as_deref())),
            Expr::Cast(operand, ty) => self.cast(self.bind(operand)?, *ty),
            Expr::Call(name, args) => self.call(name, self.each(args)?),
            Expr::Compare(how, sides) => self.compare_sides(*how, sides),
            Expr::Not(operand) => self.apply(compare::NOT, vec![self.condition(operand)?], BOOLEAN),
            Expr::IsNull(operand) => self.apply(compare::IS_NULL, vec![self.bind(operand)?], BOOLEAN),
            Expr::All(terms) | Expr::Any(terms) => self.logic(matches!(expr, Expr::Any(_)), terms),
            Expr::Between(parts) => self.between(parts),
            Expr::In(operand, items) => self.among(operand, items),
            Expr::Case { operand, branches, otherwise } => self.case(operand.as_deref(), branches, otherwise),
        }
    }

    pub fn condition(&self, expr: &Expr) -> Result<Typed> {
        let typed = self.bind(expr)?;
        if !typed.ty.converts_to(BOOLEAN) {
            let advice = self.advice_to_declare([&typed], BOOLEAN);
            return Err(Failure::invalid(format!("a condition must be true or false, not {}", typed.ty))
                .advise(advice.unwrap_or_else(|| "compare it with something, as in `n > 0`".to_owned())));
        }
        self.cast(typed, BOOLEAN)
    }

    fn each(&self, exprs: &[Expr]) -> Result<Vec<Typed>> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    fn column(&self, name: &Name) -> Result<Typed> {
        let found = find_column(self.fields, name).map_err(|failure| {
            let (text, others) = (&name.text, failure.advice.clone().unwrap_or_default());
            match self.scope.values.contains_key(text) {
                true => failure.advise(format!("write :{text} for the parameter")),
                false if self.fields.is_empty() || failure.correction().is_some() => failure,
                false => failure.advise(format!("{others}, or for text write '{text}' in single quotes")),
            }
        });
        let (index, mut used) = (found?, self.used.borrow_mut());
        if !used.contains(&index) {
            used.push(index);
        }
        Ok(Typed { ty: Ty::Of(type_of(&self.fields[index])?), op: Op::Column(index) })
    }

    fn value(&self, name: &str) -> Result<Typed> {
        let value = self.scope.value(name)?;
        if value.ty == Type::Text && value.text.is_none() {
            return Ok(Typed { ty: Ty::Unknown, op: Op::Absent });
        }
        self.cast(literal(value.text.as_deref()), Ty::Of(value.ty))
    }

    pub fn cast(&self, operand: Typed, to: Ty) -> Result<Typed> {
        let from = operand.ty;
        if from == to {
            return Ok(operand);
        }
        if cast::goes_by_numeric(from, to) {
            return self.cast(self.cast(operand, NUMERIC)?, to);
        }
        let kernel = cast::kernel(from, to).ok_or_else(|| {
            Failure::invalid(format!("cannot cast {from} to {to}"))
                .advise("docs/expressions.md lists the casts")
        })?;
        self.fold(to, Op::Call(kernel, vec![operand]), from == Ty::Unknown || !self.has_values)
    }

    pub fn apply(&self, kernel: Kernel, args: Vec<Typed>, ty: Ty) -> Result<Typed> {
        self.node(ty, Op::Call(kernel, args))
    }

    fn node(&self, ty: Ty, op: Op) -> Result<Typed> {
        self.fold(ty, op, !self.has_values)
    }

    /// Computes a node of constants. If that fails and `must_succeed` is not set, it is left for the rows.
    fn fold(&self, ty: Ty, op: Op, must_succeed: bool) -> Result<Typed> {
        let typed = Typed { ty, op };
        let (Op::Call(_, parts) | Op::Case(parts) | Op::Coalesce(parts) | Op::Logic(_, parts)) = &typed.op
        else {
            return Ok(typed);
        };
        if !parts.iter().all(is_constant) {
            return Ok(typed);
        }
        let mut evaluator = Evaluator::new(&[], self.scope);
        let series = evaluator.eval(&typed, &filled(true, 1))?;
        self.folded_bytes.set(self.folded_bytes.get() + text_bytes(&series.array));
        if self.folded_bytes.get() > CONSTANT_BYTES_MAX {
            return Err(Failure::invalid(format!(
                "the constants make more than {CONSTANT_BYTES_MAX} bytes of text"
            ))
            .advise("repeat or pad less"));
        }
        match evaluator.faults.pop_first() {
            None => Ok(constant(Series { scalar: true, ..series })),
            Some((_, reason)) if must_succeed => Err(Failure::invalid(reason).advise("correct the constant")),
            Some(_) => Ok(typed),
        }
    }

    fn compare_sides(&self, how: Comparison, [left, right]: &[Expr; 2]) -> Result<Typed> {
        self.compare(how, self.bind(left)?, self.bind(right)?)
    }

    fn compare(&self, how: Comparison, left: Typed, right: Typed) -> Result<Typed> {
        let Some(shared) = left.ty.shared(right.ty) else {
            let message = format!("cannot compare {} with {}", left.ty, right.ty);
            return Err(self.mismatch(message, &[left, right]));
        };
        let shared = if shared == Ty::Unknown { TEXT } else { shared };
        self.apply(Kernel::Compare(how), vec![self.cast(left, shared)?, self.cast(right, shared)?], BOOLEAN)
    }

    fn logic(&self, deciding: bool, terms: &[Expr]) -> Result<Typed> {
        let terms = terms.iter().map(|term| self.condition(term)).collect::<Result<_>>()?;
        self.node(BOOLEAN, Op::Logic(deciding, terms))
    }

    /// Lets `body` use `operand` many times while it is computed once.
    fn with(&self, operand: Typed, body: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
        if is_constant(&operand) || matches!(operand.op, Op::Column(_)) {
            return body(operand);
        }
        let body = body(Typed { ty: operand.ty, op: Op::Operand })?;
        Ok(Typed { ty: body.ty, op: Op::With(Box::new([operand, body])) })
    }

    fn between(&self, [operand, low, high]: &[Expr; 3]) -> Result<Typed> {
        self.with(self.bind(operand)?, |operand| {
            let above = self.compare(Comparison::AtLeast, operand.clone(), self.bind(low)?)?;
            let below = self.compare(Comparison::AtMost, operand, self.bind(high)?)?;
            self.node(BOOLEAN, Op::Logic(false, vec![above, below]))
        })
    }

    /// Postgres first brings two or more constants to one type with the operand, and tests those first.
    fn among(&self, operand: &Expr, items: &[Expr]) -> Result<Typed> {
        let (mut operand, mut items) = (self.bind(operand)?, self.each(items)?);
        let constants = || items.iter().filter(|item| is_constant(item));
        if constants().count() > 1
            && let Some(common) = common_type(constants().chain([&operand]))
        {
            items.sort_by_key(|item| !is_constant(item));
            // Exact numbers compare alike in any type, and faster in their own.
            let converts =
                |typed: &Typed| is_constant(typed) && (common.base() != NUMERIC || typed.ty == Ty::Unknown);
            let convert = |item| if converts(&item) { self.cast(item, common) } else { Ok(item) };
            if operand.ty == Ty::Unknown && items.iter().all(is_constant) {
                operand = convert(operand)?;
            }
            items = items.into_iter().map(convert).collect::<Result<_>>()?;
        }
        self.with(operand, |operand| {
            let tests = items.into_iter().map(|item| self.compare(Comparison::Equal, operand.clone(), item));
            self.node(BOOLEAN, Op::Logic(true, tests.collect::<Result<_>>()?))
        })
    }

    fn case(&self, operand: Option<&Expr>, branches: &[[Expr; 2]], otherwise: &Expr) -> Result<Typed> {
        let build = |test: &dyn Fn(&Expr) -> Result<Typed>| {
            let results = branches.iter().map(|[_, result]| result).chain([otherwise]);
            let (ty, results) =
                self.unify("case", results.map(|it| self.bind(it)).collect::<Result<_>>()?)?;
            let mut parts = Vec::new();
            for (position, result) in results.into_iter().enumerate() {
                parts.extend(branches.get(position).map(|[when, _]| test(when)).transpose()?);
                parts.push(result);
            }
            self.node(ty, Op::Case(parts))
        };
        let Some(operand) = operand else { return build(&|when| self.condition(when)) };
        let operand = self.bind(operand)?;
        let is_literal = operand.ty == Ty::Unknown && !matches!(operand.op, Op::Absent);
        self.with(if is_literal { self.cast(operand, TEXT)? } else { operand }, |operand| {
            build(&|when| self.compare(Comparison::Equal, operand.clone(), self.bind(when)?))
        })
    }

    fn unify(&self, name: &str, values: Vec<Typed>) -> Result<(Ty, Vec<Typed>)> {
        let Some(ty) = common_type(&values) else {
            return Err(self.mismatch(format!("`{name}` cannot mix {}", calls::list_types(&values)), &values));
        };
        Ok((ty, values.into_iter().map(|value| self.cast(value, ty)).collect::<Result<_>>()?))
    }

    fn mismatch(&self, message: String, args: &[Typed]) -> Failure {
        let other = args.iter().map(|arg| arg.ty).find(|ty| !matches!(*ty, TEXT | Ty::Unknown));
        let advice = self.advice_to_declare(args, other.unwrap_or(NUMERIC));
        Failure::invalid(message).advise(advice.unwrap_or_else(|| "add a cast, as in `a::text`".to_owned()))
    }

    /// The line that would give the first text column among `args` the type that is wanted.
    pub fn advice_to_declare<'t>(
        &self,
        args: impl IntoIterator<Item = &'t Typed>,
        wanted: Ty,
    ) -> Option<String> {
        let name = args.into_iter().find_map(|arg| match arg.op {
            Op::Column(index) if arg.ty == TEXT => Some(self.fields[index].name()),
            _ => None,
        })?;
        let ty = match wanted {
            INTERVAL => TIMESTAMPTZ.to_string(),
            number if number.is_number() => "\"numeric(12,2)\"".to_owned(),
            other => other.to_string(),
        };
        Some(format!(
            "column `{name}` is text: give it a type under the reader, as in `columns: {{ {name}: {ty} }}`, \
             or cast it"
        ))
    }
}

fn constant(series: Series) -> Typed {
    Typed { ty: series.ty, op: Op::Constant(series) }
}

fn literal(text: Option<&str>) -> Typed {
    constant(Series::one(Ty::Unknown, StringArray::from(vec![text])))
}

fn is_constant(typed: &Typed) -> bool {
    matches!(typed.op, Op::Constant(_) | Op::Absent)
}

fn is_null(typed: &Typed) -> bool {
    match &typed.op {
        Op::Constant(series) => series.array.is_null(0),
        other => matches!(other, Op::Absent),
    }
}

fn constant_text(typed: &Typed) -> Option<&str> {
    let Op::Constant(series) = &typed.op else { return None };
    series.array.as_string_opt::<i32>()?.iter().next()?
}

/// A bare null has no digits, so it leaves a decimal's scale fixed.
fn common_type<'t>(values: impl IntoIterator<Item = &'t Typed>) -> Option<Ty> {
    let telling = values.into_iter().filter(|value| value.ty != Ty::Unknown || !is_null(value));
    let mut types = telling.map(|value| value.ty);
    let first = types.next().unwrap_or(TEXT);
    types.try_fold(first, Ty::common).map(|ty| if ty == Ty::Unknown { TEXT } else { ty })
}

fn number_type(digits: &str) -> Ty {
    let decimal = || {
        let value = number::parse_numeric(digits).ok()?;
        let scale = u8::try_from(value.fractional_digit_count()).ok()?;
        Ty::decimal(u8::try_from(value.digits()).ok()?.saturating_sub(scale), scale)
    };
    match digits.parse::<i64>().map(i32::try_from) {
        Ok(Ok(_)) => INTEGER,
        Ok(Err(_)) => BIGINT,
        Err(_) => decimal().unwrap_or(NUMERIC),
    }
}
