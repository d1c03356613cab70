//! Prometheus metrics.

use barrow_sql::Database;

/// Serves until the result is dropped, which also lets go of the database.
pub(crate) fn serve(
    _address: &str,
    _database: Database,
    _connections: impl Fn() -> usize + Send + 'static,
) -> anyhow::Result<impl Sized> {
    Err::<(), _>(anyhow::anyhow!("--metrics is not supported"))
}
