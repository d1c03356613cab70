//! The native half of the `barrowdb` Python package.
//!
//! No lock of the database is ever waited for with the GIL held, since whoever has that lock may
//! need the GIL to look for Ctrl-C.

mod connection;
mod export;
mod from_python;
mod import;
mod lease;
mod owner;
mod reports;
mod result;
mod rows;
mod to_python;
mod watch;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _barrowdb {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::connection::{Connection, connect};
    #[pymodule_export]
    use crate::result::StatementResult;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
