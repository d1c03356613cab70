//! Barrow through its public interfaces. One binary, since linking DataFusion takes seconds.
#![cfg(test)]

mod access;
mod analytics;
mod append;
mod concurrency;
mod copy;
mod disk;
mod docs;
mod dumps;
mod embedding;
mod fuzzing;
mod harness;
mod histories;
mod insight;
mod lifecycle;
mod limits;
mod model;
mod parquet;
mod pitfalls;
mod predicates;
mod schema_changes;
mod scripts;
mod settings;
mod transactions;
mod types;
mod views;
mod wire;
mod workers;
