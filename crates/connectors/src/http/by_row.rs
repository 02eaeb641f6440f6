//! A route whose names may be columns of the rows.

use arrow_array::{Array, StringArray};
use arrow_schema::Schema;
use batchline_api::{
    Column, Failure, Kind, Located, Result, Rows, Scope, Setup, Type, Value, convert, suggest, type_of,
};
use indexmap::IndexMap;

use super::{Address, Route};

pub struct RowRoute(Route);

/// Why a row has no address.
pub enum Unaddressed {
    Null(String),
    Unfit(String),
}

impl RowRoute {
    pub fn parse(
        path: Option<&Located<String>>,
        query: &IndexMap<String, Located<String>>,
        setup: &Setup<'_>,
    ) -> Result<RowRoute> {
        Route::parse(path, query, &Setup { resources: setup.resources, known: None }).map(RowRoute)
    }

    /// Refuses a name that is neither a column nor a value of the job.
    pub fn check(&self, schema: &Schema, scope: &Scope) -> Result<()> {
        let is_unknown = |name: &&str| schema.index_of(name).is_err() && scope.value(name).is_err();
        self.0.names().find(is_unknown).map_or(Ok(()), |name| {
            let known = schema.fields().iter().map(|field| field.name()).chain(scope.values.keys());
            Err(Failure::invalid(format!("the URL needs `{name}`, which is no column, parameter or value"))
                .advise(suggest(name, known)))
        })
    }

    pub fn addresses(&self, rows: &Rows, scope: &Scope) -> Result<Vec<Result<Address, Unaddressed>>> {
        self.check(rows.batch.schema_ref(), scope)?;
        let mut used: IndexMap<String, (Type, StringArray)> = IndexMap::new();
        for (field, array) in rows.columns().filter(|(it, _)| self.0.names().any(|name| name == it.name())) {
            let ty = type_of(&field)?;
            used.insert(field.name().clone(), (ty, convert::to_text(&Column { ty, array }, &scope.zone)));
        }
        let address = |row| {
            let value = |name: &str| {
                let (ty, texts) = used.get(name)?;
                Some(Value { ty: *ty, text: texts.is_valid(row).then(|| texts.value(row).to_owned()) })
            };
            match self.0.fill(scope, value) {
                Ok(address) => Ok(Ok(address)),
                Err(failure) if failure.kind != Kind::Row => Err(failure),
                Err(failure) if used.values().any(|(_, texts)| texts.is_null(row)) => {
                    Ok(Err(Unaddressed::Null(failure.to_string())))
                }
                Err(failure) => Ok(Err(Unaddressed::Unfit(failure.to_string()))),
            }
        };
        (0..rows.len()).map(address).collect()
    }
}
