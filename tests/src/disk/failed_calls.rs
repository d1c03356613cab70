//! Fails each call to the disk in turn, reads included, and lets it run out of space at each step.

use barrow_engine::fs::Call;

use super::is_sampled;
use super::story::{KEEPS_NOTHING, Progress, State, Step, recover, story};
use crate::harness::{DATA, Setup, seeds};

/// One step of a story, to be taken again and again.
struct Trial<'a> {
    setup: Setup,
    step: &'a Step,
    is_open: bool,
    before: State,
    after: State,
}

fn for_each_trial(mut check: impl FnMut(&Trial) -> Result<(), String>) {
    for seed in seeds(2) {
        let (mut progress, steps) = story(seed);
        for step in &steps {
            progress.setup.advance(step.seconds());
            let (setup, is_open) = (progress.setup.after_kill(), progress.db.is_some());
            let before = progress.state();
            progress.take(step).unwrap();
            let trial = Trial { setup, step, is_open, before, after: progress.state() };
            check(&trial)
                .unwrap_or_else(|problem| panic!("seed {seed}, {}: {problem}", step.name()));
        }
    }
}

impl Trial<'_> {
    fn begin(&self) -> Progress {
        let setup = self.setup.after_kill();
        Progress { db: self.is_open.then(|| setup.open()), setup }
    }

    /// For once the disk works again. Unless writes are stopped, no reopen is needed.
    fn check_aftermath(&self, mut progress: Progress, has_failed: bool) -> Result<(), String> {
        let Self { step, before, after, .. } = self;
        let is_stopped = is_stopped(&progress);
        // A purge has several steps, and none but the last is an error to leave undone.
        let is_purge = matches!(step, Step::Sql(sql) if sql.starts_with("PURGE"));
        let mut allowed = match has_failed {
            false => vec![after],
            true if is_stopped || is_purge => vec![before, after],
            true => vec![before],
        };
        progress.state().check_among(&allowed)?;
        if has_failed && !is_stopped {
            progress.take(step).map_err(|error| format!("at the second try: {error}"))?;
            allowed = vec![after];
            progress.state().check_among(&allowed)?;
        }
        if let Some(directory) = step.target().filter(|_| !is_stopped) {
            State::of_copy(&progress.setup.after_power_loss(KEEPS_NOTHING), directory)?;
        }
        // The cache still has what a failed sync has dropped, and recovery must not rely on that.
        recover(&progress.setup.after_kill())?.check_among(&allowed)
    }
}

fn is_stopped(progress: &Progress) -> bool {
    progress.db.as_ref().is_some_and(|db| db.database.engine().check_writable().is_err())
}

#[test]
fn a_failed_call_gives_an_error_or_the_right_result_and_a_failed_sync_stops_writes() {
    let (mut case, mut failures) = (0, 0);
    for_each_trial(|trial| {
        case += 7;
        for calls in (0..).filter(|calls| is_sampled(case + calls, 41)) {
            let mut progress = trial.begin();
            progress.setup.fs.fail_call_after(calls as u64);
            let outcome = progress.take(trial.step);
            let Some((call, path)) = progress.setup.fs.take_failed_call() else { break };
            failures += 1;
            let in_context = |problem| format!("call {calls}, {call:?} of {path:?}: {problem}");
            let is_clear = |error: &barrow_sql::Error| {
                error.code == "58030" && error.message.contains(&*path.to_string_lossy())
            };
            if let Some(error) = outcome.as_ref().err().filter(|error| !is_clear(error)) {
                return Err(in_context(format!("{error:?}")));
            }
            let must_stop = call == Call::Sync && path.starts_with(DATA);
            if let Some(db) =
                progress.db.as_mut().filter(|_| must_stop && !matches!(trial.step, Step::Open))
            {
                let refusal = db.session.execute_batch("CREATE TABLE more (k int PRIMARY KEY)");
                if !refusal.is_err_and(|error| error.message.starts_with("writes are stopped")) {
                    return Err(in_context("writes go on".into()));
                }
            }
            trial.check_aftermath(progress, outcome.is_err()).map_err(in_context)?;
        }
        Ok(())
    });
    println!("{failures} failed calls");
    assert!(failures > 40);
}

#[test]
fn a_failed_read_gives_an_error_and_is_not_remembered() {
    let (mut progress, steps) = story(0);
    let first_backup = steps.iter().position(|step| step.target().is_some()).unwrap();
    steps[..first_backup].iter().for_each(|step| progress.take(step).unwrap());
    let (right, mut failures) = (progress.state(), 0);
    for calls in 0.. {
        let mut db = progress.setup.after_kill().open();
        db.setup.fs.fail_call_after(calls);
        let outcome = State::of(&mut db);
        let Some((_, path)) = db.setup.fs.take_failed_call() else { break };
        assert!(outcome.err().unwrap().message.contains(&*path.to_string_lossy()));
        State::of(&mut db).unwrap().check_among(&[&right]).unwrap();
        failures += 1;
    }
    assert!(failures > 5);
}

#[test]
fn a_step_that_runs_out_of_space_is_refused_cleanly_and_works_once_there_is_room() {
    let (mut case, mut refusals) = (0, 0);
    for_each_trial(|trial| {
        case += 1;
        let rooms = [0, 300, 1 << 10, 3 << 10, 6 << 10, 12 << 10, 17 << 10, 24 << 10, 40 << 10];
        for (_, room) in (case..).zip(rooms).filter(|(case, _)| is_sampled(*case, 9)) {
            let mut progress = trial.begin();
            progress.setup.fs.leave_free(Some(room));
            let outcome = progress.take(trial.step);
            let in_context = |problem| format!("with {room} bytes free: {problem}");
            if let Some(db) = &mut progress.db {
                State::of(db).map_err(|error| in_context(error.to_string()))?;
            }
            if outcome.as_ref().is_err_and(|error| error.code != "53100") || is_stopped(&progress) {
                return Err(in_context(format!("{outcome:?}")));
            }
            progress.setup.fs.leave_free(None);
            trial.check_aftermath(progress, outcome.is_err()).map_err(in_context)?;
            if outcome.is_ok() {
                break;
            }
            refusals += 1;
        }
        Ok(())
    });
    println!("{refusals} refusals for want of space");
    assert!(refusals > 5);
}
