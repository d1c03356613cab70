//! A job that appends Arrow batches, and joins the table with a Parquet and a CSV file in its own
//! DataFusion context.

use std::sync::Arc;

use barrow_sql::Database;
use barrow_sql::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator,
};
use barrow_sql::arrow::util::pretty::pretty_format_batches;
use barrow_sql::datafusion::prelude::SessionContext;

#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let path = |name: &str| directory.path().join(name).display().to_string();
    let database = Database::open(path("db"))?;
    let mut session = database.session();
    session.execute_batch(
        "CREATE TABLE readings (device int, at bigint, value double, PRIMARY KEY (device, at))",
    )?;

    let rows = 0..30_000;
    let batch = RecordBatch::try_from_iter([
        ("device", Arc::new(Int64Array::from_iter_values(rows.clone().map(|n| n % 3))) as ArrayRef),
        ("at", Arc::new(Int64Array::from_iter_values(rows.clone()))),
        ("value", Arc::new(Float64Array::from_iter_values(rows.map(|n| (n % 3) as f64)))),
    ])?;
    session.append("readings", RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))?;
    session.execute("DELETE FROM readings WHERE device = 2 AND at >= 15000", &[])?;

    let devices = "SELECT * FROM (VALUES (0, 'a'), (1, 'a'), (2, 'b')) AS d (device, site)";
    session.execute_batch(&format!("COPY ({devices}) TO '{}'", path("devices.parquet")))?;
    std::fs::write(path("sites.csv"), "site,city\na,Oslo\nb,Lima\n")?;

    let (context, readings) = (SessionContext::new(), session.table_provider("readings")?);
    context.register_table("readings", readings.clone())?;
    context.register_parquet("devices", path("devices.parquet"), Default::default()).await?;
    context.register_csv("sites", path("sites.csv"), Default::default()).await?;
    let query = "SELECT city, count(*) AS n, avg(value) AS mean
                 FROM readings JOIN devices USING (device) JOIN sites USING (site)
                 GROUP BY city ORDER BY city";
    let report = pretty_format_batches(&context.sql(query).await?.collect().await?)?.to_string();
    println!("{report}\n{} tombstones", readings.tombstones_read().total());

    assert!(report.contains("| Lima | 5000  | 2.0  |\n| Oslo | 20000 | 0.5  |"));
    assert_eq!(readings.tombstones_read().total(), 1);
    Ok(())
}
