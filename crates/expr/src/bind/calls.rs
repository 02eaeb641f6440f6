//! Picks the form of a function or an operator that Postgres would pick.

use arrow_array::{cast::AsArray, types::Int32Type};
use batchline_api::{Failure, Result};

use super::{Binder, constant, constant_text};
use crate::{
    eval::{Op, Typed},
    functions::{
        self, Overload,
        compare::{self, Comparison},
        decimal, fields, text,
    },
    kernel::Series,
    ty::*,
};

impl Binder<'_> {
    pub(super) fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        match name {
            "coalesce" | "greatest" | "least" => self.choice(name, args),
            "nullif" => self.nullif(args),
            "concat" | "concat_ws" => self.concat(name, args),
            "||" if args.iter().any(|arg| arg.ty.converts_to(TEXT)) => self
                .overloaded(name, args.into_iter().map(|arg| self.cast(arg, TEXT)).collect::<Result<_>>()?),
            _ => self.overloaded(name, args),
        }
    }

    fn choice(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if args.iter().all(|arg| matches!(arg.op, Op::Absent)) {
            return Ok(Typed { ty: Ty::Unknown, op: Op::Absent });
        }
        let (ty, args) = self.unify(name, args)?;
        match name {
            "greatest" => self.apply(compare::GREATEST, args, ty),
            "least" => self.apply(compare::LEAST, args, ty),
            _ => self.node(ty, Op::Coalesce(args)),
        }
    }

    /// The result has the type that the first argument takes for the comparison.
    fn nullif(&self, mut args: Vec<Typed>) -> Result<Typed> {
        let (other, value) = (args.remove(1), args.remove(0));
        let ty = match (value.ty, other.ty) {
            (Ty::Unknown, Ty::Unknown) => TEXT,
            (Ty::Unknown, other) => other.base(),
            (own, other) if other.is_float() && !own.is_float() => DOUBLE,
            (own, other) if own.is_integer() && other.base() == NUMERIC => NUMERIC,
            (own, _) => own,
        };
        self.with(value, |value| {
            let equal = self.compare(Comparison::Equal, value.clone(), other)?;
            self.node(ty, Op::Case(vec![equal, constant(Series::null(ty)), self.cast(value, ty)?]))
        })
    }

    fn concat(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if name == "concat_ws" && !args[0].ty.converts_to(TEXT) {
            return Err(self.unsuited(name, &args));
        }
        let printed = args.into_iter().map(|arg| match arg.ty {
            BOOLEAN => self.apply(text::BOOLEAN_LETTER, vec![arg], TEXT),
            _ => self.cast(arg, TEXT),
        });
        let kernel = if name == "concat" { text::CONCAT } else { text::CONCAT_WS };
        self.apply(kernel, printed.collect::<Result<_>>()?, TEXT)
    }

    fn overloaded(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let types: Vec<_> = args.iter().map(|arg| arg.ty).collect();
        if let Some((kernel, ty)) = decimal::form(name, &types, args.get(1).and_then(constant_integer)) {
            return self.apply(kernel, args, ty);
        }
        let Some(overload) = resolve(name, &types) else {
            let absent = args.iter().find(|arg| matches!(arg.op, Op::Absent)).cloned();
            return absent.ok_or_else(|| self.unsuited(name, &args));
        };
        let mut result = overload.result;
        if let Some(unit) = args.first().and_then(constant_text).filter(|_| fields::takes_unit(name)) {
            result =
                fields::result_type(name, unit, overload.params[1], result).map_err(functions::refusal)?;
        }
        // Kernels read an exact number of any type as a wider one, with no copy.
        let args = args.into_iter().zip(overload.params).map(|(arg, &param)| {
            let readable = arg.ty.digits().is_some() && (param == NUMERIC || param.is_integer());
            if readable { Ok(arg) } else { self.cast(arg, param) }
        });
        self.apply(overload.kernel, args.collect::<Result<_>>()?, result)
    }

    fn unsuited(&self, name: &str, args: &[Typed]) -> Failure {
        let failure = Failure::invalid(format!("`{name}` does not take {}", list_types(args)));
        let forms: Vec<_> =
            functions::overloads(name).filter(|form| form.params.len() == args.len()).collect();
        let mends_it = |form: &&&Overload| {
            args.iter().zip(form.params).all(|(arg, param)| arg.ty == TEXT || arg.ty.converts_to(*param))
        };
        let declare = forms.iter().find(mends_it).and_then(|form| {
            let mut misfits = args.iter().zip(form.params).filter(|(_, param)| **param != TEXT);
            misfits.find_map(|(arg, param)| self.advice_to_declare([arg], *param))
        });
        let list = |form: &&Overload| form.params.iter().map(Ty::to_string).collect::<Vec<_>>().join(", ");
        failure.advise(declare.unwrap_or_else(|| match forms.len() {
            1..=4 => format!(
                "cast its arguments to ({})",
                forms.iter().map(list).collect::<Vec<_>>().join(") or (")
            ),
            _ => "add a cast, as in `a::numeric` or `interval '1 day'`".to_owned(),
        }))
    }
}

pub(super) fn list_types(args: &[Typed]) -> String {
    let mut names: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
    if names.len() > 3 {
        names.dedup();
    }
    names.join(" and ")
}

fn constant_integer(typed: &Typed) -> Option<i32> {
    let Op::Constant(series) = &typed.op else { return None };
    series.array.as_primitive_opt::<Int32Type>()?.iter().next()?
}

/// The form with the most exact matches, and among those the most preferred types, if there is just one.
fn resolve(name: &str, types: &[Ty]) -> Option<&'static Overload> {
    let exactly = |wanted: &[Ty]| functions::overloads(name).find(|form| form.params == wanted);
    let is_operator = !name.starts_with(char::is_alphabetic);
    if let &[left, right] = types
        && is_operator
        && (left.is_number() && right.is_number() || types.contains(&Ty::Unknown))
        && let Some(form) = left.shared(right).and_then(|shared| exactly(&[shared.base(); 2]))
    {
        return Some(form);
    }
    let pairs = |form: &Overload| types.iter().map(|ty| ty.base()).zip(form.params.iter().copied());
    let score = |form: &Overload| {
        let exact = pairs(form).filter(|(ty, param)| ty == param).count();
        let preferred =
            pairs(form).filter(|(ty, param)| ty != param && *ty != Ty::Unknown && param.is_preferred());
        (exact, preferred.count())
    };
    let suited: Vec<_> = functions::overloads(name)
        .filter(|form| {
            form.params.len() == types.len() && pairs(form).all(|(ty, param)| ty.converts_to(param))
        })
        .collect();
    let top = suited.iter().map(|form| score(form)).max()?;
    let mut best = suited.into_iter().filter(|form| score(form) == top);
    best.next().filter(|_| best.next().is_none())
}
