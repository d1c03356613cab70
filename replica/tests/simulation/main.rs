//! Whole replica sets in simulated time, on a simulated network and simulated disks.
//!
//! `BARROW_SEEDS=0..1000` runs more histories.

mod client;
mod host;
mod model;

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use barrow_engine::replication::Settings;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use turmoil::Sim;

use self::host::{NEWCOMER, Phase, World, name};
use self::model::Totals;

const TICK: Duration = Duration::from_millis(5);
const TURNS: usize = 12;

struct History<'s> {
    sim: Sim<'s>,
    world: Rc<World>,
    rng: StdRng,
    /// The hosts that should be running.
    members: Vec<usize>,
}

impl History<'_> {
    fn new(seed: u64, purge_waits_for_replicas: bool) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let settings = Settings {
            hinted_handoff: rng.random(),
            max_hint_window_seconds: if rng.random() { 3 } else { 3600 },
            repair_interval_seconds: [0, 2, 3600][rng.random_range(0..3)],
        };
        let world = World::new(rng.random(), settings, purge_waits_for_replicas);
        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .tick_duration(TICK)
            .simulation_duration(Duration::MAX)
            .max_message_latency(Duration::from_millis(rng.random_range(5..80)))
            .tcp_capacity(1 << 14)
            .build();
        let mut history = Self { sim, world, rng, members: Vec::new() };
        (0..NEWCOMER).for_each(|host| history.add(host));
        history
    }

    fn add(&mut self, host: usize) {
        let world = self.world.clone();
        self.sim.host(name(host), move || host::run(world.clone(), host));
        self.members.push(host);
    }

    /// Adds `host` and waits for it to join, while `absent` can reach nobody.
    fn add_cut_off_from(&mut self, absent: usize, host: usize) {
        self.add(host);
        for other in self.members.iter().filter(|other| **other != absent) {
            self.sim.partition(name(absent), name(*other));
        }
        self.wait(|history| history.world.all_serve(&[host])).unwrap();
    }

    fn pass(&mut self, millis: u64) -> Result<(), String> {
        for _ in 0..millis / TICK.as_millis() as u64 {
            self.world.micros.fetch_add(TICK.as_micros() as i64, Ordering::Relaxed);
            self.sim.step().map_err(|error| error.to_string())?;
        }
        self.world.model.borrow().fault.clone().map_or(Ok(()), Err)
    }

    fn pass_some(&mut self, millis: Range<u64>) -> Result<(), String> {
        let millis = self.rng.random_range(millis);
        self.pass(millis)
    }

    fn wait(&mut self, check: impl Fn(&Self) -> Result<(), String>) -> Result<(), String> {
        for _ in 0..240 {
            if check(self).is_ok() {
                break;
            }
            self.pass(250)?;
        }
        check(self)
    }

    fn any_member(&mut self) -> usize {
        self.members[self.rng.random_range(0..self.members.len())]
    }

    /// The power goes in the middle of whatever the disk does next.
    fn crash(&mut self, host: usize) -> Result<(), String> {
        self.world.cut_power(host, self.rng.random_range(0..20));
        self.pass_some(0..100)?;
        self.world.lose_unsynced(host, self.rng.random());
        self.sim.crash(name(host));
        Ok(())
    }

    fn cause_fault(&mut self) -> Result<(), String> {
        let (one, other) = (self.any_member(), self.any_member());
        let others = self.members.iter().filter(|host| **host != one).map(|host| name(*host));
        match self.rng.random_range(0..8) {
            0 | 1 => self.crash(one)?,
            2 => others.for_each(|host| self.sim.partition(name(one), host)),
            3 => others.for_each(|host| self.sim.hold(name(one), host)),
            4 if one != other => self.sim.partition_oneway(name(one), name(other)),
            5 if one != other => self.sim.hold(name(one), name(other)),
            6 => self.world.skew(one, self.rng.random_range(-5000..5000)),
            _ => self.world.skew(one, self.rng.random_range(-900..900)),
        }
        Ok(())
    }

    fn heal(&mut self) {
        for &one in &self.members {
            for &other in self.members.iter().filter(|other| **other < one) {
                self.sim.release(name(one), name(other));
                self.sim.repair(name(one), name(other));
            }
            if self.world.skew_millis(one).abs() > 900 {
                self.world.skew(one, 0);
            }
            if !self.sim.is_host_running(name(one)) {
                self.sim.bounce(name(one));
            }
        }
    }

    fn run(mut self) -> Result<Totals, String> {
        self.wait(|history| history.world.all_serve(&history.members))?;
        self.world.phase.set(Phase::Working);
        let joins_at = self.rng.random_range(0..3 * TURNS);
        for turn in 0..TURNS {
            if turn == joins_at {
                self.add(NEWCOMER);
            }
            for _ in 0..self.rng.random_range(1..3) {
                self.cause_fault()?;
                self.pass_some(100..2500)?;
            }
            self.heal();
            self.pass_some(100..4000)?;
            self.members.retain(|host| !self.world.is_removed(*host));
        }
        self.world.phase.set(Phase::Settling);
        for _ in 0..2 {
            self.heal();
            self.pass(1000)?;
        }
        self.wait(|history| {
            let members = history.members.iter().filter(|host| !history.world.is_removed(**host));
            history.world.all_agree(&members.copied().collect::<Vec<_>>())
        })?;
        Ok(self.world.model.borrow().totals)
    }
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("BARROW_SEEDS") else { return 0..4 };
    let (start, end) = seeds.split_once("..").expect("BARROW_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_write_is_lost_nothing_deleted_returns_and_all_converge() {
    let (mut totals, mut faults) = (Totals::default(), Vec::new());
    for seed in seeds() {
        match History::new(seed, true).run() {
            Ok(own) => totals += own,
            Err(fault) => faults.push(format!("seed {seed}: {fault}")),
        }
    }
    println!("{totals:#?}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(totals.acknowledged > 0 && totals.reads > 0 && totals.purged > 0 && totals.refused > 0);
}

#[test]
fn purging_on_time_alone_brings_deleted_rows_back() {
    let mut faults = (0..20).filter_map(|seed| History::new(seed, false).run().err());
    assert!(faults.any(|fault| fault.contains("deleted")));
}

#[test]
fn a_member_whose_clock_is_past_the_bound_is_refused_until_it_is_set_right() {
    let mut history = History::new(1, true);
    history.wait(|history| history.world.all_serve(&history.members)).unwrap();
    for (millis, refusals) in [(1900, [0; 3]), (2500, [1, 1, 2]), (-2500, [1, 1, 2]), (0, [0; 3])] {
        history.world.skew(2, millis);
        history.pass(1500).unwrap();
        let problems = [0, 1, 2].map(|host| history.world.problems(host));
        assert_eq!(problems.each_ref().map(Vec::len), refusals, "{millis} ms");
        assert!(problems.iter().flatten().all(|problem| problem.contains("the limit is 2 s")));
    }
}

#[test]
fn a_member_that_missed_two_joins_makes_no_quorum_of_the_old_set() {
    for seed in 0..3 {
        let mut history = History::new(seed, true);
        history.wait(|history| history.world.all_serve(&history.members)).unwrap();
        history.add_cut_off_from(2, NEWCOMER);
        history.add_cut_off_from(2, NEWCOMER + 1);
        for host in [0, NEWCOMER, NEWCOMER + 1] {
            history.sim.partition(name(1), name(host));
        }
        history.sim.repair(name(1), name(2));
        history.world.phase.set(Phase::Working);
        assert_eq!(history.pass(8000), Ok(()), "seed {seed}");
        assert!(history.world.model.borrow().totals.acknowledged > 0, "seed {seed}");
    }
}
