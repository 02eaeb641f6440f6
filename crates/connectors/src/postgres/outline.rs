//! What someone who drafts a job needs to know of a table.

use batchline_api::{Cx, Failure, Located, Result, Scope, Type};

use super::{
    Database,
    session::Session,
    syntax::sql_name,
    writer::{
        form::Form,
        options::Verb,
        table::{Attribute, Table, missing},
    },
};

pub struct Outline {
    pub columns: Vec<Attribute>,
    /// Those that `upsert` can name.
    pub keys: Vec<Vec<String>>,
}

impl Outline {
    /// `table` is named as in a job. The inner failure says that there is no such table, and names the nearest.
    pub async fn read(database: &Database, table: &str) -> Result<Result<Outline, Failure>> {
        let failed = |error| database.failure(&error);
        let quoted = sql_name(&Located { value: table.to_owned(), line: 0 })?;
        let (mut session, _) =
            Session::begin(database, &Cx::detached(Scope::default()), "").await.map_err(failed)?;
        let found = match Table::read(&mut session, &quoted, Verb::Append).await.map_err(failed)? {
            Some(Table { columns, keys, .. }) => {
                let keys = keys.into_iter().filter(|key| key.arbiter && !key.deferrable);
                Ok(Outline { columns, keys: keys.map(|key| key.columns).collect() })
            }
            None => Err(missing(&mut session, table).await),
        };
        session.end("ROLLBACK").await.map_err(failed)?;
        Ok(found)
    }
}

impl Attribute {
    /// Its type, if that is a number, a boolean, a date or a time.
    pub fn own_type(&self) -> Option<Type> {
        if let Form::Typed(ty) = Form::of(self) { Some(ty) } else { None }
    }
}
