//! `barrow serve --peer-listen`: the server as a member of a replica set.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, ensure};
use barrow_replica::{Config, Network, Node, Service};
use barrow_sql::Database;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Status};

use crate::peer_security::PeerSecurity;

/// With it, a test shows the fault that waiting for replicas prevents. A release build ignores it.
const PURGE_ON_TIME_ALONE: &str = "BARROW_TEST_PURGE_ON_TIME_ALONE";

#[derive(clap::Args)]
pub(crate) struct ReplicaOptions {
    /// Be a member of a replica set, which the others reach at this address and port.
    #[arg(long, value_name = "ADDR", conflicts_with = "read_only")]
    peer_listen: Option<String>,
    /// Join the set of the member at this address, and copy its data. A member ignores it.
    #[arg(long, value_name = "ADDR", requires = "peer_listen")]
    join: Option<String>,
}

/// Options that have been checked, with the address taken.
pub(crate) struct Membership {
    address: String,
    join: Option<String>,
    security: PeerSecurity,
    server: Server,
    listener: std::net::TcpListener,
}

impl Network for PeerSecurity {
    fn endpoint(&self, address: &str) -> Result<Endpoint, String> {
        self.endpoint(address).map_err(|error| format!("{error:#}"))
    }

    fn sign(&self, request: Request<()>) -> Result<Request<()>, Status> {
        self.sign(request)
    }
}

impl ReplicaOptions {
    pub fn is_joining(&self) -> bool {
        self.join.is_some()
    }

    /// Comes before the directory is touched, so that a mistake here does not make it a member's.
    pub fn check(&self, security: &PeerSecurity) -> anyhow::Result<Option<Membership>> {
        let Some(address) = self.peer_listen.clone() else { return Ok(None) };
        let server = Service::prepare(security.server(&address)?);
        self.join.iter().try_for_each(|join| security.endpoint(join).map(drop))?;
        let context = || format!("could not listen for peers on {address}");
        let resolved: Vec<SocketAddr> = address.to_socket_addrs().with_context(context)?.collect();
        ensure!(
            resolved.iter().all(|it| !it.ip().is_unspecified() && it.port() != 0),
            "--peer-listen {address} names no one address and port, which the other members need to reach this one"
        );
        let listener = std::net::TcpListener::bind(&*resolved).with_context(context)?;
        listener.set_nonblocking(true)?;
        Ok(Some(Membership {
            address,
            join: self.join.clone(),
            security: security.clone(),
            server,
            listener,
        }))
    }
}

impl Membership {
    /// Returns once the node may serve clients.
    pub async fn start(self, database: &Database) -> anyhow::Result<Arc<Node>> {
        let Self { address, join, security, mut server, listener } = self;
        let config = Config {
            address,
            join,
            settings: database.config().replicas.clone(),
            are_callers_checked: security.has_secret(),
            seed: rand::random(),
            purge_waits_for_replicas: !(cfg!(debug_assertions)
                && std::env::var_os(PURGE_ON_TIME_ALONE).is_some()),
        };
        let node =
            Node::start(database.engine().clone(), Arc::new(security.clone()), config).await?;
        let service =
            InterceptedService::new(Service(node.clone()), move |request| security.check(request));
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?)
            .with_nodelay(Some(true));
        tokio::spawn(server.add_service(service).serve_with_incoming(incoming));
        node.ready().await?;
        Ok(node)
    }
}
