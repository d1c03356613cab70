//! Copying what another member has and this one lacks, found by comparing digests.
//!
//! The source walks one snapshot in stretches, and sends each one's digest. Where that differs,
//! both sides halve it, and then the halves that differ, until the source has one entry left or the
//! puller none. All that is sent becomes one commit, so no transaction is split that lies within
//! what is pulled.
//!
//! The halves' digests are short, which only guides the search. It ends with a full digest of all
//! that was not sent, and if that is not what the puller skipped, it takes the whole stretch.

use barrow_engine::replication::{Bucket, Intake, Layer, Portion, Repaired, Stretch, Survey};
use barrow_engine::{Catalog, Key, KeyRange, ServerTime, Snapshot, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::marks::Marks;
use crate::message::Request;
use crate::node::Node;
use crate::transport::Conversation;

const STRETCH_BYTES: usize = 8 << 20;
/// A puller with more than this where the source has one stretch takes all of the stretch.
const PULLER_STRETCH_BYTES: usize = 2 * STRETCH_BYTES;
const ATTEMPTS: usize = 8;

/// Digests are sent as bytes, since a number would take more.
type Digest = [u8; 8];
/// The low bits of one.
type Short = u32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Wanted {
    revision: u64,
    layer: Layer,
    seed: u64,
    /// Each with the puller's purge horizon.
    portions: Vec<(Portion, ServerTime)>,
}

/// The source's first message, unless it has a later revision.
#[derive(Serialize, Deserialize)]
struct Terms {
    /// These two were read before the snapshot was taken.
    round: u64,
    marks: Marks,
    last_timestamp: Timestamp,
    /// One for each portion.
    surveys: Vec<Survey>,
}

/// What the puller says of a bucket.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Skip,
    Halve,
    Take,
}

impl Verdict {
    const ALL: [Self; 3] = [Self::Skip, Self::Halve, Self::Take];
    const PER_BYTE: usize = 4;

    fn pack(verdicts: &[Self]) -> Vec<u8> {
        let byte = |some: &[Self]| some.iter().rfold(0, |byte, verdict| byte << 2 | *verdict as u8);
        verdicts.chunks(Self::PER_BYTE).map(byte).collect()
    }

    fn unpack(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let codes =
            bytes.iter().flat_map(|byte| (0..Self::PER_BYTE).map(move |at| byte >> (2 * at) & 3));
        codes.map(|code| Self::ALL[usize::from(code).min(Self::ALL.len() - 1)])
    }
}

/// The source's answer to verdicts.
#[derive(Default, Serialize, Deserialize)]
struct Step {
    /// For each bucket to halve, the digest of its first half, unless its entries are sent.
    halves: Vec<Option<[u8; size_of::<Short>()]>>,
    mutations: Vec<u8>,
    /// Of the entries that have not been sent so far.
    unsent: Digest,
}

impl Node {
    fn snapshots(&self, catalog: &Catalog, wanted: &Wanted) -> Result<Vec<Snapshot>> {
        let tables =
            wanted.portions.iter().map(|(portion, _)| catalog.table(portion.table).cloned());
        let tables: Vec<_> = tables.collect::<Option<_>>().ok_or(Error::Redefined)?;
        Ok(self.engine.snapshots(&tables, self.engine.last_commit())?)
    }

    /// Without `portions`, of everything, and this node then has all of that member's commits.
    pub(crate) async fn pull(
        &self,
        address: &str,
        portions: Option<&[Portion]>,
        layer: Layer,
    ) -> Result<Repaired> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            match self.try_pull(address, portions, layer).await {
                Err(Error::Redefined | Error::Outdated) if attempts.next().is_some() => {}
                done => return done,
            }
        }
    }

    async fn try_pull(
        &self,
        address: &str,
        portions: Option<&[Portion]>,
        layer: Layer,
    ) -> Result<Repaired> {
        let (catalog, mut intake, now) =
            (self.engine.catalog(), self.engine.intake(), self.engine.now());
        let all = || catalog.bases().map(|table| Portion::whole(table)).collect();
        let with_horizon = |portion: Portion| {
            let horizon = catalog.table(portion.table)?.purge_horizon(now);
            Some((portion, horizon))
        };
        let listed: Vec<_> =
            portions.map_or_else(all, <[_]>::to_vec).into_iter().filter_map(with_horizon).collect();
        let wanted = Wanted {
            revision: catalog.revision,
            layer,
            seed: self.random(),
            portions: listed.clone(),
        };
        let snapshots = self.snapshots(&catalog, &wanted)?;
        let mut source = self.dialer.open(address, Request::Offer(wanted)).await?;
        let terms = match source.receive::<Result<Terms, u64>>().await? {
            Ok(terms) => terms,
            Err(later) => return self.reach_revision(later).await.and(Err(Error::Redefined)),
        };
        self.engine.observe(terms.last_timestamp);
        for (((portion, _), snapshot), survey) in listed.iter().zip(snapshots).zip(terms.surveys) {
            for mut rest in portion.ranges.iter().cloned() {
                while !rest.is_empty() {
                    let (end, digest): (Key, Digest) = source.receive().await?;
                    let range =
                        KeyRange { start: std::mem::replace(&mut rest.start, end.clone()), end };
                    self.pull_stretch(&mut source, &snapshot, survey, (range, digest), &mut intake)
                        .await?;
                }
            }
        }
        // Its last message must not be cut off by the end of the conversation.
        source.receive::<()>().await?;
        let entries = intake.entries;
        let seq = self.engine.blocking(|| intake.commit(terms.round))?;
        self.engine.synced(seq).await?;
        if portions.is_none() {
            self.holdings.send_modify(|holdings| holdings.marks.merge(&terms.marks));
        }
        Ok(Repaired { address: self.config.address.clone(), entries, bytes: source.bytes })
    }

    async fn pull_stretch(
        &self,
        source: &mut Conversation,
        snapshot: &Snapshot,
        survey: Survey,
        (range, digest): (KeyRange, Digest),
        intake: &mut Intake,
    ) -> Result<()> {
        let digest = u64::from_le_bytes(digest);
        let mut own = self
            .engine
            .blocking(|| snapshot.stretch(range.clone(), survey, PULLER_STRETCH_BYTES))?;
        if own.range == range && own.digest == digest {
            return source.send(&Some(Verdict::pack(&[Verdict::Skip]))).await;
        }
        self.engine.blocking(|| own.sort());
        let judge = |(bucket, theirs): &(Bucket, Short)| match *theirs {
            0 => Verdict::Skip,
            _ if own.range != range || own.count(*bucket) == 0 => Verdict::Take,
            _ if own.digest_of(*bucket) as Short == *theirs => Verdict::Skip,
            _ => Verdict::Halve,
        };
        let (mut open, mut skipped, mut unsent) =
            (vec![(Bucket::ALL, digest as Short)], 0u64, digest);
        loop {
            let mut verdicts: Vec<_> = open.iter().map(judge).collect();
            for ((bucket, theirs), verdict) in open.iter().zip(&verdicts) {
                if *verdict == Verdict::Skip && *theirs != 0 {
                    skipped = skipped.wrapping_add(own.digest_of(*bucket));
                }
            }
            if verdicts.iter().all(|verdict| *verdict == Verdict::Skip) {
                if skipped == unsent {
                    return source.send(&Some(Verdict::pack(&verdicts))).await;
                }
                source.send(&None::<Vec<u8>>).await?;
                (verdicts, skipped) = (Vec::new(), 0);
            } else {
                source.send(&Some(Verdict::pack(&verdicts))).await?;
            }
            let step: Step = source.receive().await?;
            self.engine.blocking(|| intake.add(&step.mutations))?;
            let halved =
                open.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict == Verdict::Halve);
            let split = |(((bucket, whole), _), first): (
                ((Bucket, Short), _),
                Option<[u8; size_of::<Short>()]>,
            )| {
                let ([low, high], first) = (bucket.halves()?, Short::from_le_bytes(first?));
                Some([(low, first), (high, whole.wrapping_sub(first))])
            };
            open = halved.zip(step.halves).filter_map(split).flatten().collect();
            unsent = u64::from_le_bytes(step.unsent);
        }
    }

    /// The source's side.
    pub(crate) async fn offer(&self, wanted: Wanted, puller: &mut Conversation) -> Result<()> {
        self.reach_revision(wanted.revision).await?;
        let (round, marks) = (self.completed_round(), self.holdings.borrow().marks.clone());
        let catalog = self.engine.catalog();
        if catalog.revision > wanted.revision {
            return puller.send(&Err::<Terms, _>(catalog.revision)).await;
        }
        let (snapshots, Wanted { layer, seed, portions, .. }) =
            (self.snapshots(&catalog, &wanted)?, wanted);
        let survey = |(snapshot, (_, theirs)): (&Snapshot, &(_, ServerTime))| Survey {
            layer,
            seed,
            spent_through: snapshot.table.purge_horizon(snapshot.now).max(*theirs),
        };
        let surveys: Vec<_> = snapshots.iter().zip(&portions).map(survey).collect();
        let terms = Terms {
            round,
            marks,
            last_timestamp: self.engine.last_timestamp(),
            surveys: surveys.clone(),
        };
        puller.send(&Ok::<_, u64>(terms)).await?;
        for (((portion, _), snapshot), survey) in portions.into_iter().zip(snapshots).zip(surveys) {
            for KeyRange { start, end } in portion.ranges {
                let stretch_from = |start: &Key| {
                    let rest = Some(KeyRange { start: start.clone(), end: end.clone() })
                        .filter(|rest| !rest.is_empty());
                    rest.map(|rest| {
                        self.engine.blocking(|| snapshot.stretch(rest, survey, STRETCH_BYTES))
                    })
                    .transpose()
                };
                let mut next = stretch_from(&start)?;
                while let Some(stretch) = next {
                    puller.send(&(&stretch.range.end, stretch.digest.to_le_bytes())).await?;
                    // The puller is reading its own side of this one meanwhile.
                    next = stretch_from(&stretch.range.end)?;
                    self.offer_stretch(stretch, puller).await?;
                }
            }
        }
        puller.send(&()).await
    }

    async fn offer_stretch(&self, mut stretch: Stretch, puller: &mut Conversation) -> Result<()> {
        let (mut open, mut is_sorted, mut unsent) = (vec![Bucket::ALL], false, stretch.digest);
        loop {
            let mut judged: Vec<_> = match puller.receive::<Option<Vec<u8>>>().await? {
                Some(verdicts) => open.iter().copied().zip(Verdict::unpack(&verdicts)).collect(),
                // A short digest has misled the search.
                None => {
                    unsent = stretch.digest;
                    vec![(Bucket::ALL, Verdict::Take)]
                }
            };
            open.clear();
            judged.retain(|(_, verdict)| *verdict != Verdict::Skip);
            if judged.is_empty() {
                return Ok(());
            }
            let step = self.engine.blocking(|| {
                if !std::mem::replace(&mut is_sorted, true) {
                    stretch.sort();
                }
                let mut step = Step::default();
                for (bucket, verdict) in judged {
                    let halves = bucket
                        .halves()
                        .filter(|_| verdict == Verdict::Halve && stretch.count(bucket) > 1);
                    if verdict == Verdict::Halve {
                        step.halves.push(
                            halves.map(|[low, _]| (stretch.digest_of(low) as Short).to_le_bytes()),
                        );
                    }
                    match halves {
                        Some(halves) => open.extend(halves),
                        None => {
                            stretch.encode(bucket, &mut step.mutations)?;
                            unsent = unsent.wrapping_sub(stretch.digest_of(bucket));
                        }
                    }
                }
                Ok::<_, Error>(Step { unsent: unsent.to_le_bytes(), ..step })
            })?;
            puller.send(&step).await?;
        }
    }
}
