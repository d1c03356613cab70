//! Servers that replicate each other's tables.

use anyhow::Result;
use scylla::statement::Consistency;

use super::{Cores, Server, free_port};
use crate::{Options, System};

pub struct ReplicaSet<'a> {
    pub members: Vec<Server>,
    options: &'a Options,
    system: System,
    settings: &'a [&'a str],
    /// The first member's. Cassandra's nodes all use these, each on a loopback address of its own.
    port: u16,
    peer_port: u16,
}

/// Where a server listens, and what else it is started with.
pub(super) struct Seat {
    pub host: String,
    pub port: u16,
    /// Cassandra's.
    pub storage_port: u16,
    pub arguments: Vec<String>,
}

impl Seat {
    pub fn alone() -> Result<Self> {
        let (port, storage_port) = (free_port()?, free_port()?);
        Ok(Self { host: "127.0.0.1".into(), port, storage_port, arguments: Vec::new() })
    }
}

impl<'a> ReplicaSet<'a> {
    pub fn new(options: &'a Options, system: System, settings: &'a [&'a str]) -> Result<Self> {
        let (port, peer_port) = (free_port()?, free_port()?);
        Ok(Self { members: Vec::new(), options, system, settings, port, peer_port })
    }

    /// Returns once the new member takes clients.
    pub async fn add(&mut self) -> Result<()> {
        let (mut seat, first) = (Seat::alone()?, format!("127.0.0.1:{}", self.peer_port));
        if self.system == System::Cassandra {
            seat.host = format!("127.0.0.{}", self.members.len() + 1);
            (seat.port, seat.storage_port) = (self.port, self.peer_port);
            // There is nothing to stream yet.
            seat.arguments.push("-Dcassandra.auto_bootstrap=false".into());
        } else if self.members.is_empty() {
            seat.arguments.push(format!("--peer-listen={first}"));
        } else {
            seat.arguments.push(format!("--peer-listen=127.0.0.1:{}", free_port()?));
            seat.arguments.push(format!("--join={first}"));
        }
        let member = Server::start_in(seat, self.options, self.system, Cores::Both, self.settings);
        self.members.push(member.await?);
        Ok(())
    }

    /// Barrow does by default. Cassandra's driver sends each request to a node of its own choice.
    pub async fn use_quorums(&mut self) -> Result<()> {
        if self.system != System::Cassandra {
            return Ok(());
        }
        let everywhere = format!(
            "ALTER KEYSPACE bench WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': {}}}",
            self.members.len()
        );
        self.members[0].connect().await?.run(&everywhere).await?;
        self.members[0].open_session(Consistency::Quorum).await?;
        let session = self.members[0].session.clone();
        self.members.iter_mut().for_each(|member| member.session.clone_from(&session));
        Ok(())
    }
}
