//! The SQL for what COPY cannot do. Its parameters are an array for each column, then the job's values.

use super::{
    given::{GIVEN, ROW, given},
    options::Verb,
    order::{Keys, Meeting},
    plan::{Action, Plan},
    table::{Attribute, Table},
};
use crate::postgres::{
    session::CHECK_DEFERRED,
    syntax::{identifier, list, literal},
};

const STORED: &str = "batchline_stored";

/// Whichever comes last gives the numbers of the rows that matched nothing.
pub struct Sql {
    pub with_rows: String,
    pub then: Option<String>,
}

pub struct Builder<'a> {
    pub table: &'a Table,
    pub plan: &'a Plan,
    pub keys: Keys,
    pub rows: usize,
}

fn field(of: &str, column: &Attribute) -> String {
    format!("{of}.{}", identifier(&column.name))
}

impl Builder<'_> {
    /// One statement for all the rows where that does what a statement for each would, and else a loop.
    pub fn build(&self) -> Sql {
        let at_once = |with_rows| Sql { with_rows, then: None };
        let repeats = self.keys == Keys::MayRepeat;
        let verb = match &self.plan.action {
            Action::Run { body, .. } => return self.each_row(body),
            Action::Table(verb) => *verb,
        };
        match (verb, self.superseded_rows_pass()) {
            (Verb::Update, _) if repeats || !self.rows_meet_by_key() => {
                let note = format!("batchline_misses := array_append(batchline_misses, {GIVEN}.{ROW})");
                self.each_row(&format!("{}; IF NOT FOUND THEN {note}; END IF;", self.update("")))
            }
            (Verb::Upsert, Some(pass)) if repeats => {
                let (given, keys) = (self.given(true), self.key_list());
                at_once(self.insert(verb, &format!(
                    "FROM (SELECT *, max({ROW}) OVER (PARTITION BY {keys}) AS batchline_last FROM {given}) AS {GIVEN}
                     WHERE {ROW} = batchline_last OR num_nulls({keys}) > 0 OR NOT ({pass}) ORDER BY {keys}"
                )))
            }
            (Verb::Upsert, None) if repeats => self.each_row(&format!("{};", self.insert(verb, ""))),
            _ => at_once(self.at_once(verb)),
        }
    }

    /// The statement for rows that do not bear on each other.
    pub fn at_once(&self, verb: Verb) -> String {
        if verb != Verb::Update {
            return self.insert(verb, &format!("FROM {} {}", self.given(self.sorts()), self.order()));
        }
        format!(
            "WITH batchline_matched AS ({} RETURNING {GIVEN}.{ROW})
             SELECT generate_series(1, {}) EXCEPT TABLE batchline_matched",
            self.update(&format!("FROM {}", self.given(true))),
            self.rows
        )
    }

    fn columns(&self) -> impl Iterator<Item = &Attribute> {
        self.plan.columns.iter().map(|mapping| &mapping.target)
    }

    fn key_columns(&self) -> impl Iterator<Item = &Attribute> {
        self.plan.matched.iter().map(|&at| &self.plan.columns[at].target)
    }

    fn key_list(&self) -> String {
        list(self.key_columns().map(|column| identifier(&column.name)))
    }

    fn rows_meet_by_key(&self) -> bool {
        matches!(Meeting::of(self.table, self.plan), Meeting::On(_))
    }

    /// Writers that lock rows in the order of their keys cannot deadlock.
    fn sorts(&self) -> bool {
        let inserts_by_key = matches!(self.plan.verb(), Some(Verb::Upsert | Verb::Ignore));
        inserts_by_key && self.keys != Keys::Rising && self.rows_meet_by_key() && !self.table.any_trigger
    }

    fn order(&self) -> String {
        if self.sorts() { format!("ORDER BY {}, {ROW}", self.key_list()) } else { String::new() }
    }

    /// The condition under which a row that a later one replaces need not be written at all. `None` if only
    /// writing it can tell whether it is bad, or if it would leave a trace.
    fn superseded_rows_pass(&self) -> Option<String> {
        let Builder { table, plan, .. } = self;
        let is_plain = table.kind == 'r' && !table.row_security && table.references.is_empty();
        let traceless = is_plain
            && self.sorts()
            && !table.columns.iter().any(|column| column.generated)
            && plan.changed().all(|column| !column.always_identity);
        let checks = table.checks.iter().map(|check| {
            let is_written = check.columns.iter().all(|name| plan.position(name).is_some());
            is_written.then(|| format!(" AND ({})", check.condition))
        });
        checks.collect::<Option<String>>().filter(|_| traceless).map(|checks| format!("true{checks}"))
    }

    fn given(&self, numbered: bool) -> String {
        given(&self.plan.columns, self.plan.values(), numbered.then_some(self.rows))
    }

    fn insert(&self, verb: Verb, from: &str) -> String {
        format!(
            "INSERT INTO {} AS {STORED} ({}) OVERRIDING SYSTEM VALUE SELECT {} {from} {}",
            self.table.sql_name,
            list(self.columns().map(|column| identifier(&column.name))),
            list(self.columns().map(|column| field(GIVEN, column))),
            if verb == Verb::Append { String::new() } else { self.on_conflict(verb) }
        )
    }

    fn on_conflict(&self, verb: Verb) -> String {
        // The last row's spelling of a key wins too.
        let set = self.plan.changed().chain(self.key_columns().filter(|key| !key.is_exact()));
        let set: Vec<_> = set.filter(|column| verb == Verb::Upsert && !column.always_identity).collect();
        if set.is_empty() {
            return format!("ON CONFLICT ({}) DO NOTHING", self.key_list());
        }
        let differs = set.iter().map(|column| match (field(STORED, column), field("excluded", column)) {
            (old, new) if column.is_exact() => format!("{old} IS DISTINCT FROM {new}"),
            // Compares the stored bytes, which every type has.
            (old, new) => format!("ROW({old})::record *<> ROW({new})::record"),
        });
        format!(
            "ON CONFLICT ({}) DO UPDATE SET {} WHERE {}",
            self.key_list(),
            assignments(set.iter().copied(), "excluded"),
            differs.collect::<Vec<_>>().join(" OR ")
        )
    }

    fn update(&self, from: &str) -> String {
        let equal = self.key_columns().map(|key| format!("{} = {}", field(STORED, key), field(GIVEN, key)));
        format!(
            "UPDATE {} AS {STORED} SET {} {from} WHERE {}",
            self.table.sql_name,
            assignments(self.plan.changed(), GIVEN),
            equal.collect::<Vec<_>>().join(" AND ")
        )
    }

    /// A DO block takes no parameters and gives no rows, so a cursor leads in and another out.
    fn each_row(&self, body: &str) -> Sql {
        let check = if self.table.deferrable { format!("{CHECK_DEFERRED};") } else { String::new() };
        let block = format!(
            "#variable_conflict use_column
             DECLARE
                 batchline_in refcursor := 'batchline_in'; batchline_out refcursor := 'batchline_out';
                 {GIVEN} record; batchline_result record; batchline_misses integer[] := '{{}}';
             BEGIN
                 LOOP
                     FETCH batchline_in INTO {GIVEN};
                     EXIT WHEN NOT FOUND;
                     {body}
                     {check}
                 END LOOP;
                 OPEN batchline_out FOR SELECT unnest(batchline_misses);
             END"
        );
        Sql {
            with_rows: format!(
                "DECLARE batchline_in NO SCROLL CURSOR FOR SELECT * FROM {} {}",
                self.given(true),
                self.order()
            ),
            then: Some(format!(
                "DO {}; FETCH ALL FROM batchline_out; CLOSE batchline_in; CLOSE batchline_out",
                literal(&block)
            )),
        }
    }
}

fn assignments<'a>(columns: impl Iterator<Item = &'a Attribute>, from: &str) -> String {
    list(columns.map(|column| format!("{} = {}", identifier(&column.name), field(from, column))))
}
