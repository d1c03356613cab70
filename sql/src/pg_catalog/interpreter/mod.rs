//! Runs queries about the catalog, row by row.
//!
//! Tools ask with correlated subqueries, lateral joins, set functions and `regclass`, much of
//! which DataFusion lacks, and they ask as they connect, when its planning would be felt.
//!
//! One pass checks the types and turns the syntax tree into closures. Each `SELECT` adds a *level*,
//! which has a *slot* for the current row of each item in its `FROM`. The compiler logs what every
//! expression reads. That tells where a condition can be checked, which equalities can use a hash
//! table, and which subqueries read nothing outside and so run only once.

mod aggregate;
mod call;
mod expression;
mod from;
mod join;
mod operator;
mod query;
mod run;
mod select;

use std::fmt::Display;
use std::sync::Arc;

use postgres_types::Type;
use sqlparser::ast;

use self::aggregate::{Aggregate, SortKey};
use self::run::{Env, Run};
use super::convert::{common_type, is_implicit};
use super::datum::{Datum, Rows};
use super::objects::Objects;
use super::relations::RELATIONS;
use super::types::{self, Family, element_of, family};
use crate::error::{Error, Result, code};
use crate::postgres;
use crate::scope::Scope;
use crate::value::Value;

pub(super) use self::call::function_name;

type Code<T> = Arc<dyn Fn(&Env) -> Result<T> + Send + Sync>;

/// The slots for what a `SELECT` computes, before those of its `FROM`.
const AGGREGATES_SLOT: usize = 0;
const ROW_NUMBERS_SLOT: usize = 1;
const SETS_SLOT: usize = 2;
const FIRST_FROM_SLOT: usize = 3;

pub(super) struct Program {
    pub columns: Vec<(String, Type)>,
    /// Those that the query or the client gave a type.
    pub parameters: Vec<Option<Type>>,
    rows: Code<Rows>,
    memos: usize,
}

/// An expression.
#[derive(Clone)]
struct Typed {
    own_type: Type,
    code: Code<Datum>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Null,
    Constant,
    Parameter(usize),
    Varying,
}

/// A query, or an item in a `FROM`.
#[derive(Clone)]
struct Source {
    columns: Vec<(String, Type)>,
    rows: Code<Rows>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Read {
    level: usize,
    slot: usize,
    index: usize,
}

#[derive(Clone)]
struct Column {
    table: String,
    name: String,
    own_type: Type,
    at: Read,
    /// By `USING`, into the one on its left. Only its table's name finds it.
    is_merged: bool,
    /// Whether it is the `oid` of a catalog relation, and so decides the rest of its row.
    is_key: bool,
}

#[derive(Default)]
struct Level {
    columns: Vec<Column>,
    /// Whether what follows may be added to.
    is_in_select_list: bool,
    group_by: Vec<ast::Expr>,
    aggregates: Vec<Aggregate>,
    /// The partition and the order of each `row_number()`.
    windows: Vec<(Vec<Code<Datum>>, Vec<SortKey>)>,
    /// Each gives its set as an array.
    sets: Vec<Code<Datum>>,
}

/// Named by `WITH`.
struct Named {
    name: String,
    level: usize,
    source: Source,
    reads: Vec<Read>,
}

struct Compiler<'a> {
    scope: &'a Scope,
    parameters: Vec<Option<Type>>,
    levels: Vec<Level>,
    named: Vec<Named>,
    reads: Vec<Read>,
    /// How many values a run may keep. The first are the catalog's relations.
    memos: usize,
}

impl Program {
    /// Fails with SQLSTATE 0A000 if the query needs what the interpreter lacks.
    pub fn compile(
        query: &ast::Query,
        scope: &Scope,
        parameters: Vec<Option<Type>>,
    ) -> Result<Self> {
        let (levels, named, reads) = Default::default();
        let mut compiler =
            Compiler { scope, parameters, levels, named, reads, memos: RELATIONS.len() };
        let Source { columns, rows } = compiler.subquery(query)?;
        Ok(Self { columns, parameters: compiler.parameters, rows, memos: compiler.memos })
    }

    pub fn run(&self, objects: &Objects, values: &[Value]) -> Result<Rows> {
        let parameters = values.iter().zip(&self.parameters).map(|(value, own_type)| {
            let (from, to) = (postgres::of_column(&value.natural_type()), own_type.as_ref());
            objects.convert(Datum::from_value(value)?, &from, to.unwrap_or(&Type::TEXT))
        });
        let run = Run::new(objects, parameters.collect::<Result<_>>()?, self.memos);
        (self.rows)(&Env { run: &run, slots: &[], outer: None })
    }
}

fn lacking(what: impl Display) -> Error {
    Error::unsupported(
        format_args!("{what} in a catalog query"),
        "Write the query without regclass and its kin, OPERATOR(), COLLATE and ARRAY(SELECT ...).",
    )
}

impl Typed {
    fn new(own_type: Type, code: impl Fn(&Env) -> Result<Datum> + Send + Sync + 'static) -> Self {
        Self { own_type, code: Arc::new(code), form: Form::Varying }
    }

    fn constant(own_type: Type, value: impl Into<Datum>) -> Self {
        let value = value.into();
        let form = if value.is_null() { Form::Null } else { Form::Constant };
        Self { form, ..Self::new(own_type, move |_| Ok(value.clone())) }
    }

    fn map(self, own_type: Type, change: impl Fn(Datum) -> Datum + Send + Sync + 'static) -> Self {
        Self::new(own_type, move |env| (self.code)(env).map(&change))
    }
}

fn evaluate(codes: &[Code<Datum>], env: &Env) -> Result<Vec<Datum>> {
    codes.iter().map(|code| code(env)).collect()
}

impl Compiler<'_> {
    fn level(&mut self) -> Result<&mut Level> {
        self.levels.last_mut().ok_or_else(|| lacking("this use of a function"))
    }

    /// Also returns what it reads.
    fn watching<T>(
        &mut self,
        compile: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Read>)> {
        let start = self.reads.len();
        let compiled = compile(self)?;
        Ok((compiled, self.reads[start..].to_vec()))
    }

    /// Forgets what was read of the current level since the log had this length.
    fn forget_own_reads(&mut self, start: usize) {
        let (since, own) = (self.reads.split_off(start), self.levels.len());
        self.reads.extend(since.into_iter().filter(|read| read.level != own));
    }

    fn within_level<T>(&mut self, compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.reads.len();
        self.levels.push(Level::default());
        let compiled = compile(self)?;
        self.forget_own_reads(start);
        self.levels.pop();
        Ok(compiled)
    }

    fn read(&mut self, at: Read, own_type: Type) -> Typed {
        self.reads.push(at);
        let depth = self.levels.len() - at.level;
        // A row that an outer join did not match is empty.
        Typed::new(own_type, move |env| Ok(env.up(depth).slots[at.slot].get(at.index).into()))
    }

    fn new_memo(&mut self) -> usize {
        self.memos += 1;
        self.memos - 1
    }

    /// Runs once for the whole statement.
    fn once<T: Clone + 'static>(&mut self, code: Code<T>, bytes: fn(&T) -> usize) -> Code<T> {
        let memo = self.new_memo();
        Arc::new(move |env| env.run.once(memo, || code(env), bytes).cloned())
    }

    /// Converts whatever the types, and gives a parameter its type if it has none.
    fn convert(&mut self, value: Typed, to: &Type) -> Result<Typed> {
        let mut from = value.own_type.clone();
        if family(element_of(to).unwrap_or(to)) == Family::Other
            && from != *to
            && value.form != Form::Null
        {
            return Err(lacking(format_args!("type {}", types::name_of(to))));
        } else if let (Form::Parameter(index), &Type::UNKNOWN) = (value.form, &from) {
            let sent =
                Some(types::sent_as(to)).filter(|sent| postgres::column_type(sent).is_some());
            from = self.parameters[index].get_or_insert(sent.unwrap_or(Type::TEXT)).clone();
        }
        let Typed { code, form, .. } = value;
        if from == *to || form == Form::Null {
            return Ok(Typed { own_type: to.clone(), code, form });
        }
        let target = to.clone();
        let code = Arc::new(move |env: &Env| env.run.objects.convert(code(env)?, &from, &target));
        Ok(match form {
            Form::Varying => Typed { own_type: to.clone(), code, form },
            _ => Typed {
                own_type: to.clone(),
                code: self.once(code, Datum::bytes),
                form: Form::Constant,
            },
        })
    }

    /// Converts as an argument is converted.
    fn coerce(&mut self, value: Typed, to: &Type) -> Result<Typed> {
        let from = &value.own_type;
        if !is_implicit(from, to) {
            let [from, to] = [from, to].map(types::name_of);
            return Err(Error::new(
                code::TYPE_MISMATCH,
                format!("expected type {to}, found {from}"),
            ));
        }
        match family(from) {
            Family::Integer | Family::Text if family(from) == family(to) => {
                Ok(Typed { own_type: to.clone(), ..value })
            }
            _ => self.convert(value, to),
        }
    }

    /// Makes text of what has no type.
    fn settle(&mut self, value: Typed) -> Result<Typed> {
        if value.own_type == Type::UNKNOWN { self.convert(value, &Type::TEXT) } else { Ok(value) }
    }

    /// Brings values to the type in which they meet.
    fn unify(&mut self, values: Vec<Typed>) -> Result<(Type, Vec<Code<Datum>>)> {
        let common = meeting_type(values.iter().map(|value| &value.own_type))?;
        let codes = values.into_iter().map(|value| Ok(self.coerce(value, &common)?.code));
        let codes = codes.collect::<Result<_>>()?;
        Ok((common, codes))
    }
}

fn meeting_type<'a>(all: impl IntoIterator<Item = &'a Type>) -> Result<Type> {
    let common = all.into_iter().try_fold(Type::UNKNOWN, |common, next| matched(&common, next))?;
    Ok(if common == Type::UNKNOWN { Type::TEXT } else { common })
}

fn matched(left: &Type, right: &Type) -> Result<Type> {
    common_type(left, right).ok_or_else(|| {
        let [left, right] = [left, right].map(types::name_of);
        Error::new(code::TYPE_MISMATCH, format!("types {left} and {right} cannot be matched"))
    })
}
