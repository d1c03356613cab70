//! Spreads one caller's work over the cores.

use std::collections::VecDeque;
use std::sync::{LazyLock, mpsc};
use std::thread;

use crate::background::yield_to_requests;
use crate::error::Result;

/// With more, the one thread that feeds them cannot keep up.
const THREADS_MAX: usize = 8;

pub(crate) static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX));

/// Does each part on a thread of its own, and the first on this one.
pub(crate) fn map<P: Send, T: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let (mut parts, work) = (parts.into_iter(), &work);
        let first = parts.next();
        let others: Vec<_> = parts.map(|part| scope.spawn(move || work(part))).collect();
        let others = others.into_iter().map(|other| other.join().expect("a worker panicked"));
        first.map(work).into_iter().chain(others).collect()
    })
}

/// Makes the jobs and takes their results on this thread, in order, and does them on others. Each
/// job comes with its size, and the sizes of those under way add up to about `ahead_bytes`.
pub(crate) fn map_in_order<J: Send, T: Send>(
    mut next_job: impl FnMut() -> Result<Option<(J, usize)>>,
    ahead_bytes: usize,
    work: impl Fn(J) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let start = |_| {
            let ((jobs, received), (done, results), work) =
                (mpsc::channel(), mpsc::channel(), &work);
            scope.spawn(move || {
                yield_to_requests();
                received.iter().try_for_each(|job| done.send(work(job))).is_ok()
            });
            (jobs, results)
        };
        let workers: Vec<_> = (0..*THREADS).map(start).collect();
        let (mut turns, mut under_way, mut bytes) = (workers.iter().cycle(), VecDeque::new(), 0);
        loop {
            while (bytes < ahead_bytes || under_way.len() < workers.len())
                && let Some((job, job_bytes)) = next_job()?
                && let Some((jobs, results)) = turns.next()
            {
                jobs.send(job).expect("a worker panicked");
                under_way.push_back((results, job_bytes));
                bytes += job_bytes;
            }
            let Some((results, job_bytes)) = under_way.pop_front() else { return Ok(()) };
            take(results.recv().expect("a worker panicked")?)?;
            bytes -= job_bytes;
        }
    })
}
