//! Runs each line of standard input through a `Session` on the given directory, and prints the
//! first value of its last row.

use barrow_sql::Database;
use barrow_sql::arrow::util::display::array_value_to_string;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let database = Database::open(std::env::args().nth(1).unwrap_or_default())?;
    let mut session = database.session();
    for statement in std::io::stdin().lines() {
        let mut last = None;
        for batch in session.execute(&statement?, &[])? {
            last = Some(batch?).filter(|batch| batch.num_rows() > 0).or(last);
        }
        if let Some(batch) = last {
            println!("{}", array_value_to_string(batch.column(0), batch.num_rows() - 1)?);
        }
    }
    Ok(())
}
