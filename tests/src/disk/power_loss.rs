//! Cuts the power at every step of a story, and at every step of recovering from that.

use std::collections::BTreeSet;
use std::path::Path;

use barrow_engine::fs::SimFs;

use super::is_sampled;
use super::story::{KEEPS_NOTHING, State, Step, recover, story};
use crate::harness::{DATA, Harness, Setup, seeds};

/// Of so many crashes, the recovery from one is cut short at each of its own steps.
const CRASHES_PER_CUT_RECOVERY: usize = 16;

/// What a crash may leave.
struct Allowed<'a> {
    states: &'a [&'a State],
    /// The copies that were finished, and then any that is being made.
    copies: &'a [(&'static str, State)],
    is_last_copy_finished: bool,
}

impl Allowed<'_> {
    fn check(&self, crashed: &Setup) -> Result<(), String> {
        for (index, (directory, state)) in self.copies.iter().enumerate() {
            let may_be_absent = index + 1 == self.copies.len() && !self.is_last_copy_finished;
            match State::of_copy(crashed, directory) {
                Err(error) if may_be_absent && is_absent(&error) => {}
                found => found?.check_among(&[state])?,
            }
        }
        recover(crashed)?.check_among(self.states)
    }
}

fn is_absent(error: &str) -> bool {
    error.contains("there is no database") || error.contains("MANIFEST is damaged: it is missing")
}

/// Returns how many crashes it checked. Besides those that `is_wanted` picks, it checks the worst
/// one after each step of the story.
fn crash_throughout(
    seed: u64,
    prepare: impl FnOnce(&SimFs),
    is_wanted: impl Fn(usize) -> bool,
) -> Result<usize, String> {
    let (mut progress, steps) = story(seed);
    let setup = progress.setup.clone();
    prepare(&setup.fs);
    let (mut point, mut crashes, mut directories) = (seed as usize, 0, Vec::new());
    for step in &steps {
        setup.advance(step.seconds());
        let before = progress.state();
        let (done, disks) = setup.fs.record(|| progress.take(step));
        done.map_err(|error| format!("{}: {error}", step.name()))?;
        let after = progress.state();
        directories.extend(step.target());
        let copies =
            directories.iter().filter(|_| matches!(step, Step::Open) || step.target().is_some());
        let copies = copies.map(|it| Ok((*it, State::of_copy(&setup, it)?)));
        let copies = copies.collect::<Result<Vec<_>, String>>()?;
        if let (Step::Backup(_), Some((_, copy))) = (step, copies.last()) {
            copy.check_among(&[&after])?;
        }

        let mut check = |allowed: &Allowed, crashed: &Setup, place: String| {
            crashes += 1;
            allowed
                .check(crashed)
                .map_err(|it| format!("seed {seed}, {place} {}: {it}", step.name()))
        };
        let acknowledged =
            Allowed { states: &[&after], copies: &copies, is_last_copy_finished: true };
        check(&acknowledged, &setup.after_power_loss(KEEPS_NOTHING), "after".into())?;
        let is_last_copy_finished = step.target().is_none();
        let under_way =
            Allowed { states: &[&before, &after], copies: &copies, is_last_copy_finished };
        for (index, fs) in disks.into_iter().enumerate() {
            point += 1;
            if !is_wanted(point) {
                continue;
            }
            let (killed, loss) = (Setup { fs, ..setup.clone() }, seed * 100_003 + point as u64);
            let crashed =
                if point.is_multiple_of(5) { killed } else { killed.after_power_loss(loss) };
            if point.is_multiple_of(CRASHES_PER_CUT_RECOVERY) {
                let recovering = crashed.after_kill();
                for (inner, fs) in (0..).zip(recovering.fs.record(|| recovering.try_open()).1) {
                    let twice = Setup { fs: fs.after_power_loss(loss + inner), ..setup.clone() };
                    check(
                        &under_way,
                        &twice,
                        format!("step {inner} of recovering from step {index} of"),
                    )?;
                }
            }
            check(&under_way, &crashed, format!("step {index} of"))?;
        }
    }
    Ok(crashes)
}

#[test]
fn every_acknowledged_commit_survives_whole_and_nothing_deleted_returns() {
    let crashes =
        seeds(2).map(|seed| crash_throughout(seed, |_| {}, |point| is_sampled(point, 23)));
    let crashes: usize = crashes.map(|it| it.unwrap_or_else(|problem| panic!("{problem}"))).sum();
    println!("{crashes} crash points");
    assert!(crashes > 200);
}

#[test]
fn without_any_one_kind_of_sync_that_test_fails() {
    fn is(path: &Path, directory: &str, ending: &str) -> bool {
        path.starts_with(directory) && path.to_string_lossy().ends_with(ending)
    }
    type Syncs = fn(&Path) -> bool;
    let kinds: [(&str, Syncs); 9] = [
        ("logs", |path| is(path, DATA, ".log")),
        ("segments", |path| is(path, DATA, ".segment")),
        ("history files", |path| is(path, DATA, ".history")),
        ("the manifest", |path| is(path, DATA, "MANIFEST.new")),
        ("the directory", |path| path == Path::new(DATA)),
        ("its parent", |path| path == Path::new("/")),
        ("a backup's files", |path| is(path, "/backups", ".segment")),
        ("a backup's directory", |path| path == Path::new("/backups/one")),
        ("a backup's parent", |path| path == Path::new("/backups")),
    ];
    for (kind, is_ignored) in kinds {
        let outcome = crash_throughout(1, |fs| fs.ignore_syncs_of(is_ignored), |_| false);
        let problem = outcome.expect_err(kind);
        println!("without syncs of {kind}: {problem:.200}");
        assert!(problem.starts_with("seed 1, after"), "{kind}: {problem}");
    }
}

#[test]
fn what_a_purge_has_erased_is_in_no_file_after_a_power_loss() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret'); FLUSH");
    db.run_in_turn("DELETE FROM t WHERE k = 1; PURGE TABLE t");
    let crashed = db.setup.after_power_loss(KEEPS_NOTHING);
    assert_eq!(crashed.file_names(DATA), db.setup.file_names(DATA));
}

/// The manifest lists every table, so a switch for each would take quadratic time.
#[test]
fn a_flush_of_many_tables_switches_the_manifest_once() {
    let mut db = Harness::new();
    for n in 0..5 {
        db.run(&format!("CREATE TABLE t{n} (k int PRIMARY KEY); INSERT INTO t{n} VALUES (1)"));
    }
    let setup = db.setup.clone();
    let manifest = |fs| Setup { fs, ..setup.clone() }.read_file("/data/MANIFEST");
    let ((), disks) = setup.fs.record(|| db.run("FLUSH"));
    assert_eq!(BTreeSet::from_iter(disks.into_iter().map(manifest)).len(), 2);
    assert!((0..5).all(|n| db.table(&format!("t{n}")).segments().len() == 1));
}
