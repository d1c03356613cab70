//! Barrow through its public interfaces. One binary, since linking DataFusion takes seconds.
#![cfg(test)]

mod analytics;
mod concurrency;
mod copy;
mod damage;
mod harness;
mod model;
mod pitfalls;
mod power_loss;
mod scripts;
mod wire;
