//! Orders the items of a `FROM`, and runs them as nested loops, by hash table where one helps.

use std::collections::HashMap;

use super::run::Env;
use super::{Code, Compiler, FIRST_FROM_SLOT, Read, evaluate};
use crate::error::Result;
use crate::pg_catalog::datum::{Datum, Row, Rows, bytes_of};

/// A row for each slot.
pub(super) type Tuple = Vec<Row>;

/// A bit for each slot of one level that something reads, and one for all outer levels.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Slots(u64);

pub(super) struct Item {
    pub rows: Code<Rows>,
    pub reads: Slots,
    /// The `ON` of a `LEFT JOIN`.
    pub outer_on: Option<Vec<Condition>>,
}

pub(super) struct Condition {
    pub code: Code<Datum>,
    pub reads: Slots,
    /// Of an equality.
    pub sides: Option<[(Code<Datum>, Slots); 2]>,
}

pub(super) struct Joins {
    /// Those that read no item.
    first_checks: Vec<Code<Datum>>,
    steps: Vec<Step>,
}

struct Step {
    slot: usize,
    rows: Code<Rows>,
    lookup: Option<Lookup>,
    outer_on: Option<Vec<Code<Datum>>>,
    checks: Vec<Code<Datum>>,
}

/// Finds the rows whose `keys` equal the `probes`.
struct Lookup {
    keys: Vec<Code<Datum>>,
    probes: Vec<Code<Datum>>,
    memo: usize,
}

impl Slots {
    /// No condition reads the slots before those of `FROM`, so the first bit is free.
    const OUTER: Self = Self(1);
    pub const ITEMS_MAX: usize = u64::BITS as usize - FIRST_FROM_SLOT;

    pub fn of(reads: &[Read], level: usize) -> Self {
        let bit =
            |read: &Read| if read.level == level { Self::only(read.slot) } else { Self::OUTER };
        reads.iter().map(bit).fold(Self::default(), Self::with)
    }

    fn only(slot: usize) -> Self {
        Self(1 << slot)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn is_within(self, other: Self) -> bool {
        self.with(other) == other
    }
}

/// A key on the item's own row, and the probe that it must equal.
type Equality<'a> = (&'a Code<Datum>, &'a (Code<Datum>, Slots));

impl Item {
    /// Only rows that are the same throughout the statement are worth a hash table.
    fn equalities<'a>(
        &'a self,
        slot: usize,
        common: &'a [Condition],
        known: Slots,
    ) -> Vec<Equality<'a>> {
        let conditions = self.outer_on.as_deref().unwrap_or(common);
        let sides = conditions.iter().filter_map(|condition| condition.sides.as_ref());
        let pairs = sides.flat_map(|[left, right]| [(left, right), (right, left)]);
        pairs
            .filter(|(key, probe)| key.1 == Slots::only(slot) && probe.1.is_within(known))
            .filter(|_| self.reads == Slots::default())
            .map(|(key, probe)| (&key.0, probe))
            .collect()
    }

    fn is_ready(&self, slot: usize, known: Slots) -> bool {
        let known = known.with(Slots::only(slot));
        self.reads.is_within(known)
            && self.outer_on.iter().flatten().all(|own| own.reads.is_within(known))
    }
}

fn take_checks(conditions: &mut Vec<Condition>, known: Slots) -> Vec<Code<Datum>> {
    conditions.extract_if(.., |own| own.reads.is_within(known)).map(|own| own.code).collect()
}

impl Compiler<'_> {
    /// `conditions` are those of `WHERE` and of inner joins, which may be checked in any order.
    pub(super) fn joins(&mut self, items: Vec<Item>, mut conditions: Vec<Condition>) -> Joins {
        let mut known = Slots::OUTER;
        let mut joins =
            Joins { first_checks: take_checks(&mut conditions, known), steps: Vec::new() };
        let mut rest: Vec<_> = (FIRST_FROM_SLOT..).zip(items).collect();
        // An item that is tied to those before it comes first, so that no product grows needlessly.
        let cost = |(slot, item): &(usize, Item), conditions: &[Condition], known| {
            let equalities = item.equalities(*slot, conditions, known);
            let is_tied = equalities.iter().any(|(_, probe)| probe.1 != Slots::default());
            (!item.is_ready(*slot, known), item.outer_on.is_some(), !is_tied, equalities.is_empty())
        };
        while let Some(next) = (0..rest.len()).min_by_key(|at| cost(&rest[*at], &conditions, known))
        {
            let (slot, item) = rest.remove(next);
            let equalities = item.equalities(slot, &conditions, known).into_iter();
            let (keys, probes): (Vec<_>, _) =
                equalities.map(|(key, probe)| (key.clone(), probe.0.clone())).unzip();
            known = known.with(Slots::only(slot));
            joins.steps.push(Step {
                slot,
                rows: item.rows,
                lookup: (!keys.is_empty()).then(|| Lookup { keys, probes, memo: self.new_memo() }),
                outer_on: item.outer_on.map(|mut on| take_checks(&mut on, known)),
                checks: take_checks(&mut conditions, known),
            });
        }
        joins
    }
}

pub(super) fn holds(conditions: &[Code<Datum>], env: &Env) -> Result<bool> {
    for condition in conditions {
        if !condition(env)?.is_true() {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Step {
    fn candidates(&self, tuple: &mut Tuple, outer: &Env) -> Result<Rows> {
        let Some(Lookup { keys, probes, memo }) = &self.lookup else {
            return (self.rows)(&outer.inner(tuple));
        };
        let probe = evaluate(probes, &outer.inner(tuple))?;
        let build = || {
            let mut table = HashMap::<_, Vec<Row>>::new();
            for row in (self.rows)(&outer.inner(tuple))?.iter() {
                tuple[self.slot] = row.clone();
                let key = evaluate(keys, &outer.inner(tuple))?;
                outer.run.hold(bytes_of(&key))?;
                if !key.contains(&Datum::Null) {
                    table.entry(key).or_default().push(row.clone());
                }
            }
            Ok(table
                .into_iter()
                .map(|(key, rows)| (key, rows.into()))
                .collect::<HashMap<_, Rows>>())
        };
        let bytes = |table: &HashMap<Vec<Datum>, Rows>| table.keys().map(|key| bytes_of(key)).sum();
        Ok(outer.run.once(*memo, build, bytes)?.get(&probe).cloned().unwrap_or_default())
    }
}

impl Joins {
    /// With no row in any slot.
    pub fn empty_tuple(&self) -> Tuple {
        vec![Row::default(); FIRST_FROM_SLOT + self.steps.len()]
    }

    pub fn tuples(&self, outer: &Env) -> Result<Vec<Tuple>> {
        let (mut tuple, mut found) = (self.empty_tuple(), Vec::new());
        if holds(&self.first_checks, &outer.inner(&tuple))? {
            extend(&self.steps, &mut tuple, outer, &mut found)?;
        }
        Ok(found)
    }
}

fn extend(steps: &[Step], tuple: &mut Tuple, outer: &Env, found: &mut Vec<Tuple>) -> Result<()> {
    let Some((step, later)) = steps.split_first() else {
        found.push(tuple.clone());
        return outer.run.hold(size_of::<Tuple>() + size_of_val(&tuple[..]));
    };
    let mut go_on = |tuple: &mut Tuple| match holds(&step.checks, &outer.inner(tuple))? {
        true => extend(later, tuple, outer, found),
        false => Ok(()),
    };
    let mut is_matched = false;
    for row in step.candidates(tuple, outer)?.iter() {
        outer.run.step()?;
        tuple[step.slot] = row.clone();
        if holds(step.outer_on.as_deref().unwrap_or_default(), &outer.inner(tuple))? {
            is_matched = true;
            go_on(tuple)?;
        }
    }
    if step.outer_on.is_some() && !is_matched {
        tuple[step.slot] = Row::default();
        go_on(tuple)?;
    }
    Ok(())
}
