//! Prometheus metrics. They name tables and nothing that is in them, and a scrape reads no file.

use std::convert::Infallible;
use std::fmt::{Display, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use barrow_replica::Replica;
use barrow_sql::Database;
use http::{Method, Request, Response, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::wire::{self, Server};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const HEADER_BYTES_MAX: usize = 16 << 10;
const SCRAPES_MAX: usize = 64;
const SCRAPE_WAIT: Duration = Duration::from_secs(10);

pub(crate) async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let addresses: Vec<SocketAddr> = address
        .to_socket_addrs()
        .with_context(|| format!("--metrics takes HOST:PORT, not \"{address}\""))?
        .collect();
    ensure!(
        addresses.iter().all(|address| address.ip().is_loopback()),
        "--metrics {address} is not a loopback address. Metrics have no password or TLS; use 127.0.0.1, and a proxy or an agent on this host."
    );
    let listener = TcpListener::bind(&*addresses).await;
    let listener = listener.with_context(|| format!("could not serve metrics on {address}"))?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    Ok(listener)
}

pub(crate) async fn serve(listener: TcpListener, database: Database, server: Arc<Server>) {
    let mut scrapes = JoinSet::new();
    loop {
        if scrapes.len() == SCRAPES_MAX {
            scrapes.join_next().await;
        }
        let (socket, _) = wire::next_client(&listener).await;
        let (database, server) = (database.clone(), server.clone());
        scrapes.spawn(scrape(socket, move || exposition(&database, server.connection_count())));
    }
}

async fn scrape(socket: TcpStream, metrics: impl Fn() -> String) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &metrics))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(HEADER_BYTES_MAX)
        .serve_connection(TokioIo::new(socket), service);
    let _ = tokio::time::timeout(SCRAPE_WAIT, connection).await;
}

fn answer<B>(request: &Request<B>, metrics: impl Fn() -> String) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (200, metrics()),
        (_, "/metrics") => (405, "Use GET.\n".into()),
        _ => (404, "The metrics are at /metrics.\n".into()),
    };
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, CONTENT_TYPE);
    response.body(body).expect("the status and the header are valid")
}

/// The text format.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each sample has its labels in braces, or none.
    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP barrow_{name} {help}\n# TYPE barrow_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "barrow_{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [("", value)]);
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped =
        |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

fn exposition(database: &Database, connections: usize) -> String {
    let (mut out, totals) = (Exposition::default(), database.statement_totals());
    out.single("connections", "Open client connections.", connections);
    out.single("statements_total", "Statements run.", totals.calls);
    out.single("statement_errors_total", "Statements that failed as they ran.", totals.errors);
    out.single("statement_seconds_total", "Time spent in statements.", totals.time.as_secs_f64());
    let by_kind =
        totals.tombstones().map(|(kind, written, read)| (labels(&[("kind", kind)]), written, read));
    let written = by_kind.iter().map(|(kind, written, _)| (kind, written));
    out.family("tombstones_written_total", "Tombstones that statements wrote.", written);
    let read = by_kind.iter().map(|(kind, _, read)| (kind, read));
    out.family("tombstones_read_total", "Tombstones that statements read past.", read);

    let (engine, mut tables) = (database.engine(), Vec::new());
    for (name, table) in &engine.catalog().tables {
        let (footprint, alarms) = (table.footprint(), database.alarms(name));
        let overdue_seconds =
            engine.now().0.saturating_sub(footprint.purge_due_at.0).max(0) / 1_000_000;
        let samples = [
            ("tombstone_warnings_total", "Reads above tombstone_warn_threshold.", alarms.warnings),
            (
                "tombstone_aborts_total",
                "Reads stopped at tombstone_failure_threshold.",
                alarms.aborts,
            ),
            ("table_segments", "Segment files.", footprint.segments as u64),
            ("table_segment_bytes", "Size of the segment files.", footprint.segment_bytes),
            (
                "table_history_bytes",
                "Size of the files kept for UNDELETE.",
                footprint.history_bytes,
            ),
            (
                "table_memtable_bytes",
                "Memory held by unflushed writes.",
                footprint.memtable_bytes as u64,
            ),
            (
                "table_flushed_tombstones",
                "Tombstones in segments, without expired cells.",
                footprint.flushed_tombstones,
            ),
            (
                "table_purge_overdue_seconds",
                "How far the oldest dead data is past its purge deadline.",
                overdue_seconds as u64,
            ),
        ];
        tables.push((labels(&[("keyspace", &name.keyspace), ("table", &name.table)]), samples));
    }
    for (index, (name, help, _)) in
        tables.iter().take(1).flat_map(|(_, samples)| samples).enumerate()
    {
        out.family(name, help, tables.iter().map(|(labels, samples)| (labels, samples[index].2)));
    }
    let replicas: Vec<_> = engine.peers().iter().flat_map(|peers| peers.replicas()).collect();
    let each = |value: fn(&Replica) -> u64| {
        replicas.iter().map(move |it| (labels(&[("address", &it.address)]), value(it)))
    };
    if let Some(local) = replicas.iter().find(|replica| replica.is_local) {
        out.family(
            "replica_up",
            "1 if this node reaches the member. While any is 0, no purge moves on.",
            each(|it| it.problem.is_none().into()),
        );
        out.family(
            "replica_pending_hints",
            "Commits kept for the member.",
            each(|it| it.pending_hints),
        );
        out.family(
            "replica_pending_hint_bytes",
            "Size of those commits.",
            each(|it| it.pending_hint_bytes),
        );
        let repaired_seconds = local.last_repair_at.map_or(0, |at| at.0 / 1_000_000);
        out.single(
            "last_repair_timestamp_seconds",
            "When the last complete repair of all tables began.",
            repaired_seconds,
        );
    }
    out.0
}
