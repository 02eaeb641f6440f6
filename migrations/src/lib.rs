//! The schema of the job repository.

use sqlx::{
    PgConnection, SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

/// Holds the repository and the record of its migrations, apart from a user's own sqlx program.
pub const SCHEMA: &str = "batchline";

const MIGRATIONS: [(&str, &str); 1] = [("repository", include_str!("../sql/0001_repository.sql"))];

/// Safe to call from many processes at once. The connection's `search_path` must be [`SCHEMA`].
pub async fn migrate(connection: &mut PgConnection) -> Result<(), MigrateError> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.create_schema(SCHEMA);
    migrator.dangerous_set_table_name(format!("{SCHEMA}.migrations"));
    migrator.run(connection).await
}
