//! One simulated machine: its disk, its clock, its sockets and its node.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::Weak;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::{Context, Poll};

use barrow_engine::fs::SimFs;
use barrow_engine::replication::Peers;
use barrow_engine::replication::Settings;
use barrow_engine::{Clock, Engine, Options, ServerTime};
use barrow_replica::{Config, Error, Network, Node, Service};
use futures::stream;
use hyper_util::rt::TokioIo;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Server, Uri};
use tonic::{Request, Status};
use turmoil::net::{TcpListener, TcpStream};

use crate::client::{self, Client};
use crate::model::Model;

const HOSTS: usize = 5;
/// It joins later, in some histories, and then removes the founder. The hosts before it start at once.
pub const NEWCOMER: usize = 3;
const PORT: u16 = 7000;

pub fn name(host: usize) -> String {
    format!("host{host}")
}

pub fn address(host: usize) -> String {
    format!("{}:{PORT}", name(host))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Starting,
    Working,
    /// No more faults and no more writes; only repairs and compactions.
    Settling,
}

pub struct World {
    pub micros: Arc<AtomicI64>,
    pub phase: Cell<Phase>,
    pub model: RefCell<Model>,
    pub rng: RefCell<StdRng>,
    settings: Settings,
    purge_waits_for_replicas: bool,
    machines: [RefCell<Machine>; HOSTS],
}

#[derive(Default)]
struct Machine {
    disk: SimFs,
    skew_micros: Arc<AtomicI64>,
    has_failed: bool,
    is_removed: bool,
    /// While it serves.
    engine: Option<Arc<Engine>>,
    node: Weak<Node>,
}

struct SkewedClock([Arc<AtomicI64>; 2]);

impl Clock for SkewedClock {
    fn now(&self) -> ServerTime {
        ServerTime(self.0.iter().map(|part| part.load(Ordering::Relaxed)).sum())
    }
}

impl World {
    pub fn new(seed: u64, settings: Settings, purge_waits_for_replicas: bool) -> Rc<Self> {
        Rc::new(Self {
            micros: Arc::new(1_800_000_000_000_000.into()),
            phase: Phase::Starting.into(),
            model: RefCell::default(),
            rng: StdRng::seed_from_u64(seed).into(),
            settings,
            purge_waits_for_replicas,
            machines: Default::default(),
        })
    }

    pub fn skew(&self, host: usize, millis: i64) {
        self.machines[host].borrow().skew_micros.store(millis * 1000, Ordering::Relaxed);
    }

    pub fn skew_millis(&self, host: usize) -> i64 {
        self.machines[host].borrow().skew_micros.load(Ordering::Relaxed) / 1000
    }

    pub fn cut_power(&self, host: usize, after_steps: u64) {
        let mut machine = self.machines[host].borrow_mut();
        machine.disk.cut_power_after(after_steps);
        machine.has_failed = true;
    }

    pub fn lose_unsynced(&self, host: usize, seed: u64) {
        let mut machine = self.machines[host].borrow_mut();
        (machine.disk, machine.engine) = (machine.disk.after_power_loss(seed), None);
        machine.has_failed = false;
    }

    pub fn is_removed(&self, host: usize) -> bool {
        self.machines[host].borrow().is_removed
    }

    /// Why it takes each of the others to be down.
    pub fn problems(&self, host: usize) -> Vec<String> {
        let node = self.machines[host].borrow().node.upgrade().unwrap();
        node.replicas().into_iter().filter_map(|replica| replica.problem).collect()
    }

    fn engine(&self, host: usize) -> Result<Arc<Engine>, String> {
        let engine = self.machines[host].borrow().engine.clone();
        engine
            .filter(|engine| client::has_tables(engine))
            .ok_or(format!("host {host} does not serve"))
    }

    pub fn all_serve(&self, hosts: &[usize]) -> Result<(), String> {
        hosts.iter().try_for_each(|host| self.engine(*host).map(drop))
    }

    /// All must store the same, with every tombstone purged and every acknowledged write there.
    pub fn all_agree(&self, hosts: &[usize]) -> Result<(), String> {
        let first = client::stored(&*self.engine(hosts[0])?)?;
        for &host in hosts {
            if client::stored(&*self.engine(host)?)? != first {
                return Err(format!("hosts {} and {host} have not converged", hosts[0]));
            }
        }
        // Only now: until then, one may rightly lack a write that a quorum of the others has.
        for &host in hosts {
            client::check_all(self, host, &*self.engine(host)?);
        }
        self.model.borrow().fault.clone().map_or(Ok(()), Err)
    }
}

struct Simulated;

impl Network for Simulated {
    fn endpoint(&self, address: &str) -> Result<Endpoint, String> {
        Ok(Endpoint::from_shared(format!("http://{address}")).unwrap())
    }

    fn sign(&self, request: Request<()>) -> Result<Request<()>, Status> {
        Ok(request)
    }

    fn connect(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_with_connector_lazy(tower::service_fn(|uri: Uri| async move {
            TcpStream::connect((uri.host().unwrap().to_owned(), PORT)).await.map(TokioIo::new)
        }))
    }
}

struct Socket(TcpStream);

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// A node may stop only if its disk has failed or it has been removed. One that cannot join for
/// a fault is started again, as its operator would.
pub async fn run(world: Rc<World>, host: usize) -> turmoil::Result {
    let reason = serve(&world, host).await.unwrap_or_else(|error| error.to_string());
    let mut machine = world.machines[host].borrow_mut();
    machine.is_removed |= reason.contains("has been removed");
    let is_expected = machine.has_failed || machine.is_removed || reason.contains("could not join");
    if is_expected { Ok(()) } else { Err(format!("host {host} stopped: {reason}").into()) }
}

async fn serve(world: &Rc<World>, host: usize) -> Result<String, Error> {
    let mut rng = StdRng::seed_from_u64(world.rng.borrow_mut().random());
    let options = {
        let mut machine = world.machines[host].borrow_mut();
        // An engine that stopped by itself may still hold the lock.
        machine.engine = None;
        Options {
            fs: Arc::new(machine.disk.clone()),
            clock: Arc::new(SkewedClock([world.micros.clone(), machine.skew_micros.clone()])),
            // So small that a write of many rows is sent in bulk.
            memtable_bytes: 16 << 10,
            block_rows: rng.random_range(1..12),
            background: false,
            ..Options::default()
        }
    };
    let engine = Arc::new(Engine::open(Path::new("/data"), options)?);
    let config = Config {
        address: address(host),
        join: (host > 0).then(|| address(0)),
        settings: world.settings.clone(),
        are_callers_checked: false,
        seed: rng.random(),
        purge_waits_for_replicas: world.purge_waits_for_replicas,
    };
    let node = Node::start(engine.clone(), Arc::new(Simulated), config).await?;
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await.unwrap();
    let incoming = stream::unfold(listener, async |listener| {
        Some((listener.accept().await.map(|(socket, _)| Socket(socket)), listener))
    });
    let mut server = Service::prepare(Server::builder());
    tokio::spawn(server.add_service(Service(node.clone())).serve_with_incoming(incoming));
    node.ready().await?;
    world.machines[host].borrow_mut().engine = Some(engine.clone());
    world.machines[host].borrow_mut().node = Arc::downgrade(&node);
    for is_operator in [true, false, false] {
        let rng = StdRng::seed_from_u64(rng.random());
        let client = Client::new(world.clone(), host, engine.clone(), node.clone(), rng);
        tokio::task::spawn_local(client.run(is_operator));
    }
    Ok(node.stopped().await)
}
