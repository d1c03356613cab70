//! Operators.

use std::collections::HashSet;

use postgres_types::Type;
use sqlparser::ast::{BinaryOperator, Expr};

use super::expression::array_type;
use super::run::Run;
use super::{Compiler, Form, Typed, lacking, meeting_type};
use crate::error::{Error, Result, code};
use crate::pg_catalog::PG_CATALOG;
use crate::pg_catalog::convert::{common_type, in_range};
use crate::pg_catalog::datum::{Datum, bytes_of};
use crate::pg_catalog::library::joined;
use crate::pg_catalog::types::{self, Family, element_of, family};

/// Of two values that are not NULL.
type Test = Box<dyn Fn(&Run, &Datum, &Datum) -> Result<bool> + Send + Sync>;

/// The same for `=` and `OPERATOR(pg_catalog.=)`.
pub(super) fn symbol(operator: &BinaryOperator) -> String {
    let symbol = match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => match &parts[..] {
            [namespace, symbol] if namespace.eq_ignore_ascii_case(PG_CATALOG) => symbol.clone(),
            parts => parts.join("."),
        },
        other => other.to_string(),
    };
    if symbol == "!=" { "<>".into() } else { symbol }
}

pub(super) fn not_if(negated: bool, condition: Typed) -> Typed {
    match negated {
        true => condition.map(Type::BOOL, |own| (!own.is_null()).then(|| !own.is_true()).into()),
        false => condition,
    }
}

fn like_as_regex(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut regex, mut rest) = (String::from("^"), pattern.chars());
    let ended =
        || Error::new(code::DATA_EXCEPTION, "LIKE pattern must not end with escape character");
    while let Some(character) = rest.next() {
        regex += &match character {
            _ if Some(character) == escape => {
                regex::escape(&rest.next().ok_or_else(ended)?.to_string())
            }
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => regex::escape(&character.to_string()),
        };
    }
    Ok(regex + "$")
}

/// `~`, or `~~` for `LIKE`, with `!` before it for not and `*` after it for any letter case.
fn pattern_test(symbol: &str, escape: Option<char>) -> Option<Test> {
    let flags = if symbol.ends_with('*') { "(?si)" } else { "(?s)" };
    let (negated, core) = (symbol.starts_with('!'), symbol.trim_matches(['!', '*']));
    let is_like = matches!(core, "~" | "~~").then_some(core == "~~")?;
    Some(Box::new(move |run, text, pattern| {
        let regex = if is_like { &like_as_regex(pattern.text(), escape)? } else { pattern.text() };
        Ok(run.is_match(&[flags, regex].concat(), text.text())? != negated)
    }))
}

fn comparison(symbol: &str) -> Option<Test> {
    let compare: fn(&Datum, &Datum) -> bool = match symbol {
        "=" => Datum::eq,
        "<>" => Datum::ne,
        "<" => Datum::lt,
        "<=" => Datum::le,
        ">" => Datum::gt,
        ">=" => Datum::ge,
        _ => return None,
    };
    Some(Box::new(move |_, left, right| Ok(compare(left, right))))
}

/// With the type to which it brings both sides.
fn test(left: &Type, symbol: &str, right: &Type) -> Result<(Test, Type)> {
    if let Some(test) = pattern_test(symbol, Some('\\')) {
        return Ok((test, Type::TEXT));
    }
    let test = comparison(symbol).ok_or_else(|| lacking(format_args!("operator {symbol}")))?;
    let common = meeting_type([left, right]).map_err(|_| {
        let [left, right] = [left, right].map(types::name_of);
        Error::new(
            code::UNKNOWN_FUNCTION,
            format!("operator does not exist: {left} {symbol} {right}"),
        )
    })?;
    Ok((test, common))
}

fn arithmetic(symbol: &str) -> Option<fn(i64, i64) -> Option<i64>> {
    Some(match symbol {
        "+" => i64::checked_add,
        "-" => i64::checked_sub,
        "*" => i64::checked_mul,
        "/" => i64::checked_div,
        "%" => i64::checked_rem,
        "&" => |left, right| Some(left & right),
        "|" => |left, right| Some(left | right),
        ">>" => |left, right| left.checked_shr(right.try_into().ok()?),
        _ => return None,
    })
}

/// NULL if either side is.
fn strict(
    own_type: Type,
    [left, right]: [Typed; 2],
    combine: impl Fn(&Run, &Datum, &Datum) -> Result<Datum> + Send + Sync + 'static,
) -> Typed {
    Typed::new(own_type, move |env| {
        env.run.step()?;
        let (left, right) = ((left.code)(env)?, (right.code)(env)?);
        if left.is_null() || right.is_null() {
            Ok(Datum::Null)
        } else {
            combine(env.run, &left, &right)
        }
    })
}

/// `OR` if `decisive` is true, else `AND`, over what may be unknown.
fn decide(decisive: bool, all: impl IntoIterator<Item = Result<Datum>>) -> Result<Datum> {
    let mut result = Datum::Bool(!decisive);
    for value in all {
        match value? {
            Datum::Null => result = Datum::Null,
            value if value.is_true() == decisive => return Ok(value),
            _ => {}
        }
    }
    Ok(result)
}

impl Compiler<'_> {
    pub(super) fn operation(&mut self, expr: &Expr) -> Result<Typed> {
        Ok(match expr {
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.expression(left)?, self.expression(right)?);
                self.binary(left, &symbol(op), right)?
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let sides = self.expressions([&**left, right])?;
                let (_, sides) = self.unify(sides)?;
                let same =
                    Typed::new(
                        Type::BOOL,
                        move |env| Ok((sides[0](env)? == sides[1](env)?).into()),
                    );
                not_if(matches!(expr, Expr::IsDistinctFrom(..)), same)
            }
            Expr::Between { expr, negated, low, high } => {
                let (value, low, high) =
                    (self.expression(expr)?, self.expression(low)?, self.expression(high)?);
                let (above, below) =
                    (self.binary(value.clone(), ">=", low)?, self.binary(value, "<=", high)?);
                not_if(*negated, self.binary(above, "AND", below)?)
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let escape = escape_char.as_ref().and_then(|own| own.value.clone().into_string());
                let symbol = if matches!(expr, Expr::Like { .. }) { "~~" } else { "~~*" };
                let test =
                    pattern_test(symbol, escape.map_or(Some('\\'), |own| own.chars().next()));
                let sides = [self.expression(text)?, self.expression(pattern)?];
                not_if(*negated, self.tested(sides, test.expect("it is LIKE"), &Type::TEXT)?)
            }
            Expr::InList { expr, list, negated } => {
                let (value, items) = (self.expression(expr)?, self.expressions(list)?);
                let common =
                    meeting_type([&value].into_iter().chain(&items).map(|own| &own.own_type))?;
                let items = items
                    .into_iter()
                    .map(|item| self.coerce(item, &common))
                    .collect::<Result<_>>()?;
                let array = match list.is_empty() {
                    true => Typed::constant(Type::UNKNOWN, "{}"),
                    false => self.array(items)?,
                };
                not_if(*negated, self.quantified(value, "=", true, array)?)
            }
            Expr::InSubquery { expr, subquery, negated } => {
                let (value, array) = (self.expression(expr)?, self.array_of_rows(subquery)?);
                not_if(*negated, self.quantified(value, "=", true, array)?)
            }
            Expr::AnyOp { left, compare_op, right, .. }
            | Expr::AllOp { left, compare_op, right } => {
                let value = self.expression(left)?;
                let array = match &**right {
                    Expr::Subquery(query) => self.array_of_rows(query)?,
                    array => self.expression(array)?,
                };
                self.quantified(
                    value,
                    &symbol(compare_op),
                    matches!(expr, Expr::AnyOp { .. }),
                    array,
                )?
            }
            _ => return Err(lacking(format_args!("\"{:.40}\"", expr.to_string()))),
        })
    }

    pub(super) fn both(&mut self, [left, right]: [Typed; 2], to: &Type) -> Result<[Typed; 2]> {
        Ok([self.coerce(left, to)?, self.coerce(right, to)?])
    }

    fn tested(&mut self, sides: [Typed; 2], test: Test, common: &Type) -> Result<Typed> {
        let sides = self.both(sides, common)?;
        Ok(strict(Type::BOOL, sides, move |run, left, right| Ok(test(run, left, right)?.into())))
    }

    pub(super) fn binary(&mut self, left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
        if let "AND" | "OR" = symbol {
            let (sides, decisive) = (self.both([left, right], &Type::BOOL)?, symbol == "OR");
            Ok(Typed::new(Type::BOOL, move |env| {
                decide(decisive, sides.iter().map(|side| (side.code)(env)))
            }))
        } else if symbol == "||" {
            self.concatenation([left, right])
        } else if let Some(calculate) = arithmetic(symbol) {
            let common = common_type(&left.own_type, &right.own_type);
            let common = common.filter(|common| family(common) == Family::Integer);
            let common = common.ok_or_else(|| lacking("arithmetic on other than integers"))?;
            let (sides, divides) =
                (self.both([left, right], &common)?, matches!(symbol, "/" | "%"));
            Ok(strict(common.clone(), sides, move |_, left, right| match right.int() {
                0 if divides => Err(Error::new(code::DIVISION_BY_ZERO, "division by zero")),
                right => in_range(calculate(left.int(), right), &common),
            }))
        } else {
            let (test, common) = test(&left.own_type, symbol, &right.own_type)?;
            self.tested([left, right], test, &common)
        }
    }

    fn concatenation(&mut self, sides: [Typed; 2]) -> Result<Typed> {
        if sides.iter().all(|side| element_of(&side.own_type).is_none()) {
            let [left, right] = sides;
            let sides = [self.convert(left, &Type::TEXT)?, self.convert(right, &Type::TEXT)?];
            return Ok(strict(Type::TEXT, sides, |_, left, right| {
                joined([left.text(), right.text()], "")
            }));
        }
        let arrays = sides.into_iter().map(|side| match family(&side.own_type) {
            Family::Array | Family::Unknown => Ok(side),
            _ => self.array(vec![side]),
        });
        let arrays = arrays.collect::<Result<_>>()?;
        let (own_type, arrays) = self.unify(arrays)?;
        Ok(Typed::new(own_type, move |env| match (arrays[0](env)?, arrays[1](env)?) {
            (Datum::Null, only) | (only, Datum::Null) => Ok(only),
            (left, right) => {
                env.run.releasing(|| env.run.hold(2 * (left.bytes() + right.bytes())))?;
                Ok(Datum::array(left.items().iter().chain(right.items())))
            }
        }))
    }

    /// `value symbol ANY (array)`, or `ALL`.
    fn quantified(
        &mut self,
        value: Typed,
        symbol: &str,
        is_any: bool,
        array: Typed,
    ) -> Result<Typed> {
        let (test, common) =
            test(&value.own_type, symbol, element_of(&array.own_type).unwrap_or(&Type::UNKNOWN))?;
        let value = self.coerce(value, &common)?.code;
        let Typed { code: array, form, .. } = self.coerce(array, &array_type(&common)?)?;
        let memo = (symbol == "=" && is_any && form != Form::Varying).then(|| self.new_memo());
        Ok(Typed::new(Type::BOOL, move |env| {
            let (value, array) = (value(env)?, array(env)?);
            if array.is_null() || value.is_null() && !array.items().is_empty() {
                return Ok(Datum::Null);
            } else if let Some(memo) = memo {
                let as_set = || Ok(array.items().iter().cloned().collect::<HashSet<_>>());
                let set = env.run.once(memo, as_set, |_| bytes_of(array.items()))?;
                let is_among = set.contains(&value);
                return Ok((is_among || !set.contains(&Datum::Null)).then_some(is_among).into());
            }
            let tests = array.items().iter().map(|item| match item {
                Datum::Null => Ok(Datum::Null),
                item => env.run.step().and_then(|()| Ok(test(env.run, &value, item)?.into())),
            });
            decide(is_any, tests)
        }))
    }
}
