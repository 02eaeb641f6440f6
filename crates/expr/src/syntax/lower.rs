//! From the parser's tree to ours. The parser accepts much that Postgres does not, so only what is
//! recognised passes.

use batchline_api::{Failure, Result, Type};
use sqlparser::ast::{
    self, BinaryOperator as Binary, CastKind, CeilFloorKind, DateTimeField, Expr as Sql, FunctionArg,
    FunctionArgExpr, FunctionArguments, TrimWhereField, UnaryOperator, Value,
};

use super::{Expr, Name, not_offered, too_large};
use crate::{
    functions::{self, compare::Comparison},
    ty::{BOOLEAN, INTERVAL, Ty},
};

/// Bounds the recursion of everything that walks our tree. A run of `and` or of `or` is one level.
const DEPTH_MAX: usize = 100;

pub fn lower(tree: &Sql) -> Result<Expr> {
    Depth(0).expr(tree)
}

/// The lower-case name and the argument of a call such as `sum(a)`. `count(*)` has no argument.
pub fn aggregate(tree: &Sql) -> Option<(String, Option<&Sql>)> {
    let Sql::Function(function) = tree else { return None };
    match plain_call(function).ok()? {
        (name, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => Some((name, None)),
        (name, [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))]) => Some((name, Some(argument))),
        _ => None,
    }
}

fn plain_call(function: &ast::Function) -> Result<(String, &[FunctionArg])> {
    let name = function.name.to_string().to_ascii_lowercase();
    let plain = function.filter.is_none()
        && function.over.is_none()
        && function.null_treatment.is_none()
        && function.within_group.is_empty()
        && matches!(function.parameters, FunctionArguments::None);
    match &function.args {
        FunctionArguments::None if plain => Ok((name, &[])),
        FunctionArguments::List(list)
            if plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            Ok((name, &list.args))
        }
        _ => Err(not_offered(&format!("this form of `{name}`"))),
    }
}

#[derive(Clone, Copy)]
struct Depth(usize);

impl Depth {
    fn expr(self, tree: &Sql) -> Result<Expr> {
        if self.0 >= DEPTH_MAX {
            return Err(too_large(&format!("chains more than {DEPTH_MAX} operations")));
        }
        let inner = Depth(self.0 + 1);
        match tree {
            Sql::Nested(tree) => inner.expr(tree),
            Sql::Identifier(name) => {
                Ok(Expr::Column(Name { text: name.value.clone(), quoted: name.quote_style.is_some() }))
            }
            Sql::Value(value) => literal(&value.value),
            Sql::BinaryOp { op: op @ (Binary::And | Binary::Or), .. } => inner.run_of(op, tree),
            Sql::BinaryOp { left, op, right } => inner.binary(left, op, right),
            Sql::UnaryOp { op, expr } => inner.unary(op, expr),
            Sql::Function(function) => inner.function(function),
            Sql::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                cast(inner.expr(expr)?, data_type)
            }
            Sql::TypedString(typed) => {
                cast(Expr::Literal(Some(quoted(&typed.value.value)?)), &typed.data_type)
            }
            Sql::Interval(interval) => interval_literal(interval),
            Sql::Case { operand, conditions, else_result, .. } => {
                inner.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => inner.test(tree),
        }
    }

    fn each<'a>(self, trees: impl IntoIterator<Item = &'a Sql>) -> Result<Vec<Expr>> {
        trees.into_iter().map(|tree| self.expr(tree)).collect()
    }

    fn call<'a>(self, name: &'static str, args: impl IntoIterator<Item = &'a Sql>) -> Result<Expr> {
        call(name, self.each(args)?)
    }

    fn run_of(self, wanted: &Binary, mut tree: &Sql) -> Result<Expr> {
        let mut terms = Vec::new();
        while let Sql::BinaryOp { left, op, right } = tree
            && op == wanted
        {
            terms.push(&**right);
            tree = left;
        }
        terms.push(tree);
        let terms = self.each(terms.into_iter().rev())?;
        Ok(if *wanted == Binary::And { Expr::All(terms) } else { Expr::Any(terms) })
    }

    fn binary(self, left: &Sql, op: &Binary, right: &Sql) -> Result<Expr> {
        if let Some(how) = comparison(op) {
            if matches!(left, Sql::BinaryOp { op, .. } if comparison(op).is_some()) {
                return Err(chained());
            }
            return self.compare(how, left, right);
        }
        let name = match op {
            Binary::Plus => "+",
            Binary::Minus => "-",
            Binary::Multiply => "*",
            Binary::Divide => "/",
            Binary::Modulo => "%",
            Binary::StringConcat => "||",
            _ => return Err(not_offered(&format!("the operator `{op}`"))),
        };
        self.call(name, [left, right])
    }

    fn compare(self, how: Comparison, left: &Sql, right: &Sql) -> Result<Expr> {
        Ok(Expr::Compare(how, Box::new([self.expr(left)?, self.expr(right)?])))
    }

    fn unary(self, op: &UnaryOperator, operand: &Sql) -> Result<Expr> {
        match (op, self.expr(operand)?) {
            (UnaryOperator::Not, operand) => Ok(negate(true, operand)),
            // The sign is part of a number, which makes -2147483648 an integer.
            (UnaryOperator::Minus, Expr::Number(digits)) => {
                Ok(Expr::Number(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned)))
            }
            (UnaryOperator::Minus, operand) => call("-", vec![operand]),
            (UnaryOperator::Plus, operand) => call("+", vec![operand]),
            _ => Err(not_offered(&format!("the operator `{op}`"))),
        }
    }

    fn function(self, function: &ast::Function) -> Result<Expr> {
        let (name, args) = plain_call(function)?;
        let name = functions::offered(&name)?;
        let args = args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => self.expr(arg),
            _ => Err(not_offered(&format!("this form of `{name}`"))),
        });
        call(name, args.collect::<Result<_>>()?)
    }

    fn case(
        self,
        operand: Option<&Sql>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Sql>,
    ) -> Result<Expr> {
        let branches =
            branches.iter().map(|when| Ok([self.expr(&when.condition)?, self.expr(&when.result)?]));
        Ok(Expr::Case {
            operand: operand.map(|operand| self.expr(operand)).transpose()?.map(Box::new),
            branches: branches.collect::<Result<_>>()?,
            otherwise: Box::new(otherwise.map_or(Ok(Expr::Literal(None)), |tree| self.expr(tree))?),
        })
    }

    fn test(self, tree: &Sql) -> Result<Expr> {
        refuse_chain(tree)?;
        let is = |operand, truth| {
            Ok(Expr::Compare(Comparison::Same, Box::new([self.expr(operand)?, boolean(truth)])))
        };
        let (negated, test) = match tree {
            Sql::IsNull(operand) | Sql::IsNotNull(operand) => {
                (matches!(tree, Sql::IsNotNull(_)), self.expr(operand).map(Box::new).map(Expr::IsNull))
            }
            Sql::IsTrue(operand) => (false, is(operand, Some(true))),
            Sql::IsNotTrue(operand) => (true, is(operand, Some(true))),
            Sql::IsFalse(operand) => (false, is(operand, Some(false))),
            Sql::IsNotFalse(operand) => (true, is(operand, Some(false))),
            Sql::IsUnknown(operand) => (false, is(operand, None)),
            Sql::IsNotUnknown(operand) => (true, is(operand, None)),
            Sql::IsDistinctFrom(left, right) => (true, self.compare(Comparison::Same, left, right)),
            Sql::IsNotDistinctFrom(left, right) => (false, self.compare(Comparison::Same, left, right)),
            Sql::Between { expr, negated, low, high } => (*negated, self.between([expr, low, high])),
            Sql::In { expr, target: ast::InTarget::List(items), negated, .. } => {
                (*negated, Ok(Expr::In(Box::new(self.expr(expr)?), self.each(items)?)))
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let name = if matches!(tree, Sql::Like { .. }) { "like" } else { "ilike" };
                (*negated, self.call(name, [&**expr, pattern].into_iter().chain(escape_char.as_deref())))
            }
            _ => (false, self.worded_call(tree)),
        };
        Ok(negate(negated, test?))
    }

    fn between(self, [operand, low, high]: [&Sql; 3]) -> Result<Expr> {
        Ok(Expr::Between(Box::new([self.expr(operand)?, self.expr(low)?, self.expr(high)?])))
    }

    /// The functions that SQL writes with words between their arguments.
    fn worded_call(self, tree: &Sql) -> Result<Expr> {
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match tree {
            Sql::Ceil { expr, field } if *field == PLAIN => self.call("ceil", [&**expr]),
            Sql::Floor { expr, field } if *field == PLAIN => self.call("floor", [&**expr]),
            Sql::Position { expr, r#in } => self.call("strpos", [&**r#in, expr]),
            Sql::AtTimeZone { timestamp, time_zone } => self.call("timezone", [&**time_zone, timestamp]),
            Sql::Extract { field, expr, .. } => {
                let unit = field.to_string().trim_matches('\'').to_owned();
                call("extract", vec![Expr::Literal(Some(unit)), self.expr(expr)?])
            }
            Sql::Substring { expr, substring_from: from, substring_for: count, shorthand, .. } => {
                let mut args =
                    self.each([&**expr].into_iter().chain(from.as_deref()).chain(count.as_deref()))?;
                if from.is_none() && count.is_some() {
                    args.insert(1, Expr::Number("1".to_owned()));
                }
                if !shorthand && args[1..].iter().any(|arg| matches!(arg, Expr::Literal(Some(_)))) {
                    return Err(not_offered("`substring` with a pattern"));
                }
                call("substr", args)
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call(name, [&**expr].into_iter().chain(characters))
            }
            _ => Err(refusal(tree)),
        }
    }
}

fn chained() -> Failure {
    Failure::invalid("comparisons do not chain").advise("add brackets, or write a < b and b < c")
}

/// Postgres does not let a test follow another of its own rank, where the parser groups them leftwards.
fn refuse_chain(tree: &Sql) -> Result<()> {
    let chains = match tree {
        Sql::Between { expr, .. }
        | Sql::In { expr, .. }
        | Sql::Like { expr, .. }
        | Sql::ILike { expr, .. } => {
            matches!(**expr, Sql::Between { .. } | Sql::Like { .. } | Sql::ILike { .. })
        }
        Sql::IsNull(left)
        | Sql::IsNotNull(left)
        | Sql::IsTrue(left)
        | Sql::IsNotTrue(left)
        | Sql::IsFalse(left)
        | Sql::IsNotFalse(left)
        | Sql::IsUnknown(left)
        | Sql::IsNotUnknown(left)
        | Sql::IsDistinctFrom(left, _)
        | Sql::IsNotDistinctFrom(left, _) => {
            matches!(**left, Sql::IsDistinctFrom(..) | Sql::IsNotDistinctFrom(..))
        }
        _ => false,
    };
    if chains { Err(chained()) } else { Ok(()) }
}

/// Names a construct without printing it, since printing recurses.
fn refusal(tree: &Sql) -> Failure {
    match tree {
        Sql::CompoundIdentifier(parts) => {
            let name = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
            Failure::invalid(format!("`{name}` is not a column name"))
                .advise(format!("write :{name} for a step's value, or \"{name}\" for a column"))
        }
        Sql::SimilarTo { .. } => not_offered("`similar to`").advise("use `like`"),
        Sql::RLike { .. } => not_offered("a regular expression").advise("use `like`"),
        Sql::AnyOp { .. } | Sql::AllOp { .. } => not_offered("`any` or `all`").advise("use `in (...)`"),
        Sql::Overlay { .. } => not_offered("`overlay`").advise("use `substr` and `||`"),
        Sql::Collate { .. } => not_offered("`collate`"),
        Sql::Tuple(_) => not_offered("a row of values"),
        Sql::Cast { .. } | Sql::Convert { .. } => {
            not_offered("this form of cast").advise("use cast(a as type)")
        }
        Sql::Ceil { .. } | Sql::Floor { .. } => not_offered("a second argument to `ceil` or `floor`"),
        _ => not_offered("this syntax"),
    }
}

fn comparison(op: &Binary) -> Option<Comparison> {
    Some(match op {
        Binary::Eq => Comparison::Equal,
        Binary::NotEq => Comparison::Unequal,
        Binary::Lt => Comparison::Less,
        Binary::LtEq => Comparison::AtMost,
        Binary::Gt => Comparison::Greater,
        Binary::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

fn call(name: &'static str, args: Vec<Expr>) -> Result<Expr> {
    functions::check_count(name, args.len())?;
    for (position, arg) in args.iter().enumerate() {
        if let Expr::Literal(Some(text)) = arg {
            functions::check_literal(name, position, text)?;
        }
    }
    Ok(Expr::Call(name, args))
}

fn negate(negated: bool, test: Expr) -> Expr {
    if negated { Expr::Not(Box::new(test)) } else { test }
}

fn boolean(truth: Option<bool>) -> Expr {
    Expr::Cast(Box::new(Expr::Literal(truth.map(|truth| truth.to_string()))), BOOLEAN)
}

fn literal(value: &Value) -> Result<Expr> {
    Ok(match value {
        Value::Number(digits, _) => Expr::Number(digits.clone()),
        Value::Boolean(truth) => boolean(Some(*truth)),
        Value::Null => Expr::Literal(None),
        Value::Placeholder(name) => Expr::Value(name.clone()),
        _ => Expr::Literal(Some(quoted(value)?)),
    })
}

fn quoted(value: &Value) -> Result<String> {
    let text = match value {
        Value::SingleQuotedString(text) => text,
        // Escapes such as \xe9 stand for bytes in Postgres, and for characters in the tokenizer.
        Value::EscapedStringLiteral(text) if !text.contains(|c| ('\u{80}'..='\u{ff}').contains(&c)) => text,
        Value::DollarQuotedString(text) => &text.value,
        _ => return Err(not_offered("this kind of literal").advise("write it as 'text'")),
    };
    if text.contains('\0') {
        Err(Failure::invalid("text cannot hold a NUL character"))
    } else {
        Ok(text.clone())
    }
}

fn cast(operand: Expr, to: &ast::DataType) -> Result<Expr> {
    let name = to.to_string();
    let ty = match name.parse::<Type>() {
        _ if name == "INTERVAL" => INTERVAL,
        parsed => Ty::Of(parsed.map_err(Failure::invalid)?),
    };
    Ok(Expr::Cast(Box::new(operand), ty))
}

fn interval_literal(interval: &ast::Interval) -> Result<Expr> {
    let refused =
        || not_offered("this form of interval").advise("write interval '3 days', or n * interval '1 day'");
    let Sql::Value(value) = &*interval.value else { return Err(refused()) };
    let text = quoted(&value.value).map_err(|_| refused())?;
    let plain = interval.last_field.is_none()
        && interval.leading_precision.is_none()
        && interval.fractional_seconds_precision.is_none();
    let text = match interval.leading_field.as_ref().map(ToString::to_string).as_deref() {
        None if plain => text,
        Some(unit @ ("YEAR" | "MONTH" | "DAY" | "HOUR" | "MINUTE" | "SECOND"))
            if plain && text.parse::<i32>().is_ok() =>
        {
            format!("{text} {unit}")
        }
        _ => return Err(refused()),
    };
    Ok(Expr::Cast(Box::new(Expr::Literal(Some(text))), INTERVAL))
}
