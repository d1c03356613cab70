//! Several `barrow` processes at once, and a real S3 server, all on loopback.

mod barrow;
mod replicas;
mod s3;
mod seaweed;
mod set;
mod workers;
mod zombies;
