//! The members of the replica set, as this one sees them.

use barrow_engine::replication::Replica;

use super::Rows;
use super::columns::View;

pub(super) fn replicas() -> Box<dyn Rows> {
    View::<_, Replica>::of_list(|input| input.replicas)
        .text("address", |_, row| Some(row.address.as_str().into()))
        .flag("is_local", |_, row| row.is_local)
        .text("state", |_, row| Some(row.state.name().into()))
        .text("problem", |_, row| row.problem.as_deref().map(Into::into))
        .time("last_heard_at", |_, row| row.last_heard_at)
        .count("pending_hints", |_, row| row.pending_hints)
        .count("pending_hint_bytes", |_, row| row.pending_hint_bytes)
        .time("last_repair_at", |_, row| row.last_repair_at)
        .finish()
}
