//! The native half of the `barrowdb` Python package.
