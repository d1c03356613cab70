//! The workers, as their coordinator knows them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures::channel::oneshot;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use url::Url;

use super::protocol::{self, Begin, Reply, Source};
use super::{Transport, routes};
use crate::database::Database;
use crate::error::{Error, Result, code};
use crate::storage::Location;

pub(in crate::query) struct Cluster {
    pub(super) members: Vec<Member>,
    pub(super) source: Source,
    pub(super) transport: Arc<dyn Transport>,
}

pub(super) struct Member {
    pub url: Url,
    /// As it last said; 0 until then.
    threads: AtomicUsize,
    /// No statement waits for a worker that failed, until it has answered again.
    is_down: AtomicBool,
    is_being_asked: AtomicBool,
}

/// With a worker that is ready. Dropping it hangs up.
pub(super) struct Conversation {
    pub member: usize,
    pub line: oneshot::Sender<()>,
    /// Never ends but with an error.
    pub replies: BoxStream<'static, Result<Reply, String>>,
}

impl Database {
    /// From now on, queries run on these workers. The database must have just been opened from
    /// `location`, to be read, and the workers must find the same there.
    pub fn use_workers(
        &self,
        location: &Path,
        addresses: &[String],
        transport: Arc<dyn Transport>,
    ) -> Result<()> {
        let invalid = |message: String| Error::new(code::INVALID_PARAMETER, message);
        if !self.0.config.engine.read_only || addresses.is_empty() {
            return Err(invalid("it takes a read-only database and a worker".into()));
        }
        let location = match Location::parse(location)? {
            Location::Directory(path) => std::path::absolute(&path).unwrap_or(path),
            Location::S3(prefix) => prefix.to_string().into(),
        };
        let member = |address: &String| {
            let url = routes::url_of(address)
                .ok_or_else(|| invalid(format!("\"{address}\" is not of the form HOST:PORT")))?;
            Ok(Member {
                url,
                threads: 0.into(),
                is_down: false.into(),
                is_being_asked: false.into(),
            })
        };
        let cluster = Arc::new(Cluster {
            members: addresses.iter().map(member).collect::<Result<_>>()?,
            source: Source { location, fingerprint: self.engine().fingerprint() },
            transport,
        });
        let analytics = self.0.analytics()?;
        analytics.cluster.set(cluster.clone()).map_err(|_| invalid("it has workers".into()))?;
        // This opens the data on the workers, and tells of any that fails, before the first query.
        let _within = analytics.threads.handle.enter();
        (0..addresses.len()).for_each(|member| cluster.ask_aside(member));
        Ok(())
    }
}

impl Cluster {
    /// The most that any worker has.
    pub(super) fn threads(&self) -> usize {
        self.members.iter().map(|member| member.threads.load(Relaxed)).max().unwrap_or(0)
    }

    pub(super) fn address(&self, member: usize) -> &str {
        self.members[member].url.authority()
    }

    pub(super) fn note_failure(&self, member: usize, problem: &str) {
        if !self.members[member].is_down.swap(true, Relaxed) {
            tracing::warn!("worker {} is left out: {problem}", self.address(member));
        }
    }

    async fn converse(&self, member: usize, begin: &Begin) -> Result<Conversation, String> {
        let (line, hung_up) = oneshot::channel();
        let until_hung_up = hung_up.into_stream().filter_map(|_| async { None });
        let messages = futures::stream::iter([protocol::encode(begin)]).chain(until_hung_up);
        let mut replies = (self.transport.converse(self.address(member), messages.boxed()).await?)
            .map(|reply| match protocol::decode(&reply?).map_err(|error| error.to_string())? {
                Reply::Failed(problem) => Err(problem),
                reply => Ok(reply),
            })
            .chain(futures::stream::repeat_with(|| Err("it closed the connection".into())))
            .boxed();
        let Some(Reply::Ready { threads }) = replies.next().await.transpose()? else {
            return Err("it answered out of turn".into());
        };
        self.members[member].threads.store(threads, Relaxed);
        if self.members[member].is_down.swap(false, Relaxed) {
            tracing::info!("worker {} is back", self.address(member));
        }
        Ok(Conversation { member, line, replies })
    }

    async fn ask(&self, member: usize, begin: &Begin) -> Result<Conversation, String> {
        self.converse(member, begin).await.inspect_err(|problem| self.note_failure(member, problem))
    }

    /// Finds out whether a worker is ready, without waiting for it.
    fn ask_aside(self: &Arc<Self>, member: usize) {
        if self.members[member].is_being_asked.swap(true, Relaxed) {
            return;
        }
        let cluster = self.clone();
        tokio::spawn(async move {
            let begin = Begin::new(&cluster.source, Default::default());
            let _ = cluster.ask(member, &begin).await;
            cluster.members[member].is_being_asked.store(false, Relaxed);
        });
    }

    /// Begins a statement on all workers that can run it, and fails if none can.
    pub(super) async fn begin(self: &Arc<Self>, begin: &Begin) -> Result<Vec<Conversation>> {
        let (down, up): (Vec<_>, Vec<_>) =
            (0..self.members.len()).partition(|member| self.members[*member].is_down.load(Relaxed));
        let (mut ready, mut problems) = (Vec::new(), Vec::new());
        for members in [up, down] {
            if !ready.is_empty() {
                members.into_iter().for_each(|member| self.ask_aside(member));
                break;
            }
            let answers = members.iter().map(|member| self.ask(*member, begin));
            for (answer, member) in
                futures::future::join_all(answers).await.into_iter().zip(members)
            {
                match answer {
                    Ok(conversation) => ready.push(conversation),
                    Err(problem) => problems.push(format!("{}: {problem}", self.address(member))),
                }
            }
        }
        if ready.is_empty() {
            return Err(Error::new(code::IO, "no worker can run the query")
                .with_detail(problems.join("\n"))
                .with_hint("Start them with barrow worker, or serve without --workers."));
        }
        Ok(ready)
    }
}
