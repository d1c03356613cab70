//! A replica set of real processes, each with a loopback address of its own.

use std::time::{Duration, Instant};

use crate::barrow::{Barrow, Client, Listening};

/// Nothing then reaches a node that was away, but by a read or by `REPAIR`.
pub const UNAIDED: [&str; 4] =
    ["--set", "hinted_handoff=off", "--set", "repair_interval_seconds=0"];

pub struct Set {
    pub barrow: Barrow,
    network: [u8; 2],
    options: Vec<String>,
    nodes: [Option<(Listening, Client)>; 4],
}

impl Set {
    pub fn new(barrow: Barrow, options: &[&str]) -> Self {
        let options = options.iter().map(ToString::to_string).collect();
        let network = [rand::random_range(1..=255), rand::random()];
        Self { barrow, network, options, nodes: Default::default() }
    }

    pub async fn of_three(barrow: Barrow, options: &[&str]) -> Self {
        let mut set = Self::new(barrow, options);
        for node in 0..3 {
            set.start(node).await;
        }
        set
    }

    pub fn address(&self, node: usize) -> String {
        format!("127.{}.{}.{}:7442", self.network[0], self.network[1], node + 1)
    }

    fn arguments(&self, node: usize, data: &str) -> Vec<String> {
        let join = (node > 0).then(|| ["--join".into(), self.address(0)]).into_iter().flatten();
        let own = ["serve", "--data", data, "--peer-listen", &self.address(node)].map(String::from);
        own.into_iter().chain(join).chain(self.options.clone()).collect()
    }

    pub async fn start(&mut self, node: usize) {
        self.start_on(node, &node.to_string()).await;
    }

    pub async fn start_on(&mut self, node: usize, data: &str) {
        self.start_later(node, data)(self).await;
    }

    /// Launches a node, and returns what waits until it serves.
    pub fn start_later(&self, node: usize, data: &str) -> impl AsyncFnOnce(&mut Self) + use<> {
        let (barrow, arguments) = (self.barrow.clone(), self.arguments(node, data));
        let server = std::thread::spawn(move || {
            barrow.start(&Vec::from_iter(arguments.iter().map(String::as_str)))
        });
        async move |set| {
            let server = server.join().unwrap();
            let client = server.connect().await;
            set.nodes[node] = Some((server, client));
        }
    }

    /// What a node says as it refuses to start.
    pub fn refusal(&self, node: usize, data: &str, more: &[&str]) -> String {
        let arguments = self.arguments(node, data);
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        self.barrow.run(&[&arguments, more, &["--listen", "127.0.0.1:0"]].concat()).unwrap_err()
    }

    /// With SIGKILL. Returns once the others have noticed.
    pub async fn kill(&mut self, node: usize) {
        self.nodes[node] = None;
        let state =
            format!("SELECT state FROM system.replicas WHERE address = '{}'", self.address(node));
        for other in self.running() {
            self.until(other, &state, "down").await;
        }
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| self.nodes[*node].is_some()).collect()
    }

    pub fn server(&mut self, node: usize) -> &mut Listening {
        &mut self.nodes[node].as_mut().unwrap().0
    }

    pub async fn query(&self, node: usize, sql: &str) -> Result<String, String> {
        self.nodes[node].as_ref().unwrap().1.query(sql).await
    }

    pub async fn ok(&self, node: usize, sql: &str) -> String {
        self.query(node, sql).await.unwrap_or_else(|error| panic!("node {node}: {sql}: {error}"))
    }

    pub async fn error(&self, node: usize, sql: &str) -> String {
        self.query(node, sql).await.expect_err(sql)
    }

    /// What the node itself has.
    pub async fn local(&self, node: usize, sql: &str) -> String {
        self.ok(node, &format!("SET LOCAL consistency = one; {sql}")).await
    }

    pub async fn on_each(&self, sql: &str, expected: &str) {
        for node in self.running() {
            assert_eq!(self.local(node, sql).await, expected, "node {node}: {sql}");
        }
    }

    pub async fn until(&self, node: usize, sql: &str, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.local(node, sql).await != expected && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        assert_eq!(self.local(node, sql).await, expected, "node {node}: {sql}");
    }
}
