//! Runs the script that is its argument, and prints its rows and warnings.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let script = std::fs::read_to_string(std::env::args().nth(1).ok_or("name a script")?)?;
    let mut session = barrow_sql::Database::open("data")?.session();
    for statement in script.lines() {
        let mut response = session.execute(statement, &[])?;
        println!("{:?}", response.rows()?);
        response.warnings().for_each(|warning| println!("{}", warning.message));
    }
    Ok(())
}
