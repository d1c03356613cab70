//! Replica sets: every member holds every table and takes reads and writes.
//!
//! Data has no leader, since mutations commute. A commit is made here and sent to the others
//! (`delivery`), or kept for one that is away (`hints`). A read first makes sure that this node has
//! what enough others have (`read`), and copies what it lacks by comparing digests (`pull`).
//! Definitions, membership and the purge horizon go through Raft (`consensus`). `repair` tells why
//! purged data cannot come back.

mod answer;
mod blocking;
mod consensus;
mod delivery;
mod error;
mod hints;
mod marks;
mod members;
mod message;
mod node;
mod peer;
mod pull;
mod read;
mod receive;
mod record;
mod rejoin;
mod repair;
mod transport;

pub use answer::Service;
pub use barrow_engine::replication::Replica;
pub use error::{Error, Result};
pub use hints::verify_hints;
pub use node::{Config, Node};
pub use read::Gaps;
pub use transport::Network;
