//! Several `barrow` processes at once, and a real S3 server, all on loopback.

mod barrow;
mod s3;
mod seaweed;
mod workers;
