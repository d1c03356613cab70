//! The state of one run, and its limits.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;

use regex::Regex;

use crate::error::{Error, Result, code};
use crate::pg_catalog::datum::{Datum, Row, Rows, bytes_of};
use crate::pg_catalog::objects::Objects;

const STEPS_BETWEEN_CANCEL_CHECKS: u32 = 256;
const PATTERNS_KEPT_MAX: usize = 16;

pub(super) struct Run<'a> {
    pub objects: &'a Objects,
    pub parameters: Vec<Datum>,
    memos: Vec<OnceCell<Box<dyn Any>>>,
    patterns: RefCell<HashMap<String, Regex>>,
    steps: Cell<u32>,
    /// By the queries that are running.
    held_bytes: Cell<usize>,
    /// By the memos.
    kept_bytes: Cell<usize>,
}

/// The current rows of one level, and of those around it.
#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    pub run: &'a Run<'a>,
    pub slots: &'a [Row],
    pub outer: Option<&'a Env<'a>>,
}

impl<'a> Env<'a> {
    pub fn up(&self, depth: usize) -> &Self {
        (0..depth).fold(self, |env, _| env.outer.expect("the compiler counted the levels"))
    }

    /// For a level within this one.
    pub fn inner(&'a self, slots: &'a [Row]) -> Self {
        Self { run: self.run, slots, outer: Some(self) }
    }
}

pub(super) fn rows_bytes(rows: &Rows) -> usize {
    rows.iter().map(|row| size_of::<Row>() + bytes_of(row)).sum()
}

impl<'a> Run<'a> {
    pub fn new(objects: &'a Objects, parameters: Vec<Datum>, memos: usize) -> Self {
        let memos = std::iter::repeat_with(OnceCell::new).take(memos).collect();
        let (patterns, steps, held_bytes, kept_bytes) = Default::default();
        Self { objects, parameters, memos, patterns, steps, held_bytes, kept_bytes }
    }

    /// Every loop that can be long calls this.
    pub fn step(&self) -> Result<()> {
        self.steps.set(self.steps.get().wrapping_add(1));
        match self.steps.get().is_multiple_of(STEPS_BETWEEN_CANCEL_CHECKS) {
            true => self.objects.meter.check_running(),
            false => Ok(()),
        }
    }

    /// Counts memory until the enclosing [`Self::releasing`] ends.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.held_bytes.set(self.held_bytes.get().saturating_add(bytes));
        let limit = self.objects.config.engine.memory_limit_bytes / 4;
        if self.held_bytes.get() > limit.saturating_sub(self.kept_bytes.get()) {
            let message = "a catalog query may hold at most a quarter of memory_limit";
            return Err(Error::new(code::OUT_OF_MEMORY, message)
                .with_hint("Give every join a condition, and every recursion an end."));
        }
        self.step()
    }

    pub fn held(&self, values: Vec<Datum>) -> Result<Row> {
        self.hold(size_of::<Row>() + bytes_of(&values)).map(|()| values.into())
    }

    pub fn releasing<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.held_bytes.get();
        let result = work();
        self.held_bytes.set(before);
        result
    }

    pub fn once<T: 'static>(
        &self,
        memo: usize,
        make: impl FnOnce() -> Result<T>,
        bytes: impl FnOnce(&T) -> usize,
    ) -> Result<&T> {
        let kept = match self.memos[memo].get() {
            Some(kept) => kept,
            None => {
                let made = make()?;
                self.kept_bytes.set(self.kept_bytes.get() + bytes(&made));
                self.hold(0)?;
                self.memos[memo].get_or_init(|| Box::new(made))
            }
        };
        Ok(kept.downcast_ref().expect("a memo has one use"))
    }

    pub fn is_match(&self, pattern: &str, text: &str) -> Result<bool> {
        let mut patterns = self.patterns.borrow_mut();
        if !patterns.contains_key(pattern) {
            let regex = Regex::new(pattern).map_err(|error| {
                Error::new(code::INVALID_PARAMETER, "invalid regular expression")
                    .with_detail(error.to_string())
            })?;
            if patterns.len() == PATTERNS_KEPT_MAX {
                patterns.clear();
            }
            patterns.insert(pattern.into(), regex);
        }
        Ok(patterns[pattern].is_match(text))
    }
}
