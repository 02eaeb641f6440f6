//! How a text that `set` has made spells its numbers, since the writer may be the first to read it as one.

use arrow_schema::Fields;
use batchline_api::{Type, spelling_of, type_of, values::spelling::Spelling};

use crate::{bind::find_column, syntax::Expr};

/// `None` where it is read as Postgres would read it.
pub fn of_text(tree: &Expr, fields: &Fields) -> Option<Spelling> {
    let mut sources = Vec::new();
    gather(tree, fields, &mut sources);
    let marks = |it: &Spelling| (it.decimal, it.semicolons);
    let first = sources.iter().find(|it| marks(it) != (None, false))?;
    let column = first.column.clone();
    Some(match sources.iter().all(|it| marks(it) == marks(first)) {
        true => Spelling { column, decimal: first.decimal, semicolons: first.semicolons, format: None },
        // Refuses what could be read either way.
        false => Spelling { column, semicolons: true, ..Spelling::default() },
    })
}

/// The spelling of each part whose text may end up in the result.
fn gather(tree: &Expr, fields: &Fields, sources: &mut Vec<Spelling>) {
    match tree {
        Expr::Column(name) => {
            let field = find_column(fields, name).ok().map(|index| &fields[index]);
            let text = field.filter(|field| type_of(field).is_ok_and(|ty| ty == Type::Text));
            sources.push(text.map(|field| spelling_of(field)).unwrap_or_default());
        }
        Expr::Call(name, arguments) if !changes_marks(name, arguments) => {
            arguments.iter().for_each(|argument| gather(argument, fields, sources));
        }
        Expr::Case { branches, otherwise, .. } => {
            let results = branches.iter().map(|[_, result]| result).chain([&**otherwise]);
            results.for_each(|result| gather(result, fields, sources));
        }
        Expr::Call(..) | Expr::Cast(..) => sources.push(Spelling::default()),
        _ => {}
    }
}

/// As in `replace(amount, ',', '.')`, by which the job sees to the spelling itself.
fn changes_marks(function: &str, arguments: &[Expr]) -> bool {
    let is_marks = |it: &Expr| matches!(it, Expr::Literal(Some(text)) if !text.is_empty() && text.chars().all(|it| ".,".contains(it)));
    matches!(function, "replace" | "translate" | "regexp_replace") && arguments.iter().any(is_marks)
}
