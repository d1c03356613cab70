//! Barrow through its public interfaces. One binary, since linking DataFusion takes seconds.
#![cfg(test)]

mod access;
mod analytics;
mod concurrency;
mod copy;
mod damage;
mod docs;
mod dumps;
mod harness;
mod histories;
mod insight;
mod lifecycle;
mod model;
mod pitfalls;
mod power_loss;
mod predicates;
mod schema_changes;
mod scripts;
mod transactions;
mod types;
mod views;
mod wire;
