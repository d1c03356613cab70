//! Calls of functions.

use postgres_types::{Field, Kind, Type};
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TrimWhereField};
use sqlparser::keywords::ALL_KEYWORDS;

use super::expression::array_type;
use super::{Code, Compiler, Level, Read, SETS_SLOT, Typed, evaluate, lacking, meeting_type};
use crate::error::Result;
use crate::pg_catalog::datum::{Datum, row};
use crate::pg_catalog::types::{self, Family, element_of, family};
use crate::pg_catalog::{INFORMATION_SCHEMA, PG_CATALOG, functions, library};
use crate::syntax::{normalize, quoted};

/// The type of each row of a set, and code that gives the rows as an array.
pub(super) type Set = (Type, Code<Datum>);

/// Nothing if it is in a keyspace, where no functions are.
pub(in crate::pg_catalog) fn function_name(name: &ast::ObjectName) -> Option<String> {
    let parts = name.0.iter().map(|part| part.as_ident().map(normalize));
    match &mut parts.collect::<Option<Vec<_>>>()?[..] {
        [name] => Some(std::mem::take(name)),
        [namespace, name] if [PG_CATALOG, INFORMATION_SCHEMA].contains(&namespace.as_str()) => {
            Some(std::mem::take(name))
        }
        _ => None,
    }
}

fn record(fields: &[(&str, Type)]) -> Type {
    let fields = fields.iter().map(|(name, own_type)| Field::new((*name).into(), own_type.clone()));
    Type::new(
        "record".into(),
        Type::RECORD.oid(),
        Kind::Composite(fields.collect()),
        PG_CATALOG.into(),
    )
}

fn json_of(value: &Datum) -> String {
    let mut json = Vec::new();
    value.to_value().write_json(&mut json);
    String::from_utf8_lossy(&json).into()
}

/// The words that need quotes to be names.
fn keywords() -> Datum {
    let words = ALL_KEYWORDS.iter().map(|word| word.to_ascii_lowercase());
    let reserved = words
        .filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()) && quoted(word) != *word);
    Datum::array(reserved.map(|word| Datum::array(row![word, "R", "reserved"])))
}

impl Compiler<'_> {
    pub(super) fn call(&mut self, function: &ast::Function) -> Result<Typed> {
        let unknown = || lacking(format_args!("this call of {}", function.name));
        let name = function_name(&function.name).ok_or_else(unknown)?;
        if let Some(computed) = self.over_rows(&name, function)? {
            return Ok(computed);
        }
        let arguments = match &function.args {
            _ if function.filter.is_some() || !function.within_group.is_empty() => {
                return Err(unknown());
            }
            FunctionArguments::None => Vec::new(),
            FunctionArguments::Subquery(query) if name == "array" => {
                return self.array_of_rows(query);
            }
            FunctionArguments::List(ast::FunctionArgumentList {
                duplicate_treatment: None,
                args,
                clauses,
            }) if clauses.is_empty() => {
                let sets = self.levels.last().map(|level| level.sets.len());
                let arguments = self.arguments(args)?;
                match self.set(&name, &arguments)? {
                    Some(_) if sets != self.levels.last().map(|level| level.sets.len()) => {
                        return Err(unknown());
                    }
                    Some((own_type, set)) => {
                        return self.computed(SETS_SLOT, own_type, set, |level| &mut level.sets);
                    }
                    None => arguments,
                }
            }
            _ => return Err(unknown()),
        };
        self.apply(&name, arguments)
    }

    pub(super) fn arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expression(expr),
            _ => Err(lacking("this kind of argument")),
        };
        arguments.iter().map(argument).collect()
    }

    /// Leaves `work` to the `SELECT`, which puts its result in `slot`.
    pub(super) fn computed<T>(
        &mut self,
        slot: usize,
        own_type: Type,
        work: T,
        list: fn(&mut Level) -> &mut Vec<T>,
    ) -> Result<Typed> {
        let level = self.level()?;
        if !level.is_in_select_list {
            return Err(lacking("this use of an aggregate, window or set function"));
        }
        list(level).push(work);
        let index = list(level).len() - 1;
        Ok(self.read(Read { level: self.levels.len(), slot, index }, own_type))
    }

    /// Functions that have a syntax of their own.
    pub(super) fn keyword_call(&mut self, expr: &Expr) -> Result<Typed> {
        let one = Expr::value(ast::Value::Number("1".into(), false));
        let (name, arguments): (_, Vec<&Expr>) = match expr {
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters =
                    trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, [&**expr].into_iter().chain(characters).collect())
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let start = substring_from.as_deref().unwrap_or(&one);
                if matches!(start, Expr::Value(literal) if literal.value.clone().into_string().is_some())
                {
                    return Err(lacking("substring with a pattern"));
                }
                ("substring", [expr, start].into_iter().chain(substring_for.as_deref()).collect())
            }
            Expr::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            _ => unreachable!("only these three are sent here"),
        };
        let arguments = self.expressions(arguments)?;
        self.apply(name, arguments)
    }

    pub(super) fn apply(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        Ok(match (name, arguments.len()) {
            ("coalesce", 1..) => {
                let (own_type, values) = self.unify(arguments)?;
                Typed::new(own_type, move |env| {
                    let mut values = values.iter().map(|value| value(env));
                    values.find(|value| *value != Ok(Datum::Null)).unwrap_or(Ok(Datum::Null))
                })
            }
            ("nullif", 2) => {
                let (own_type, values) = self.unify(arguments)?;
                Typed::new(own_type, move |env| {
                    let (value, other) = (values[0](env)?, values[1](env)?);
                    Ok(if value == other { Datum::Null } else { value })
                })
            }
            ("concat", 1..) => self
                .of_texts(arguments, |texts| library::joined(texts.iter().map(Datum::text), ""))?,
            ("concat_ws", 2..) => self.of_texts(arguments, |texts| {
                let parts = texts[1..].iter().filter(|text| !text.is_null()).map(Datum::text);
                if texts[0].is_null() {
                    Ok(Datum::Null)
                } else {
                    library::joined(parts, texts[0].text())
                }
            })?,
            ("format", 1..) => self.of_texts(arguments, |texts| match &texts[0] {
                Datum::Null => Ok(Datum::Null),
                template => library::format(template.text(), &texts[1..]),
            })?,
            ("json_build_object", count) if count.is_multiple_of(2) => {
                let values = arguments.into_iter().map(|value| Ok(self.settle(value)?.code));
                let values = values.collect::<Result<Vec<_>>>()?;
                Typed::new(Type::JSON, move |env| {
                    let member = |pair: &[Datum]| {
                        let key = Datum::from(pair[0].to_value().to_string());
                        format!("{} : {}", json_of(&key), json_of(&pair[1]))
                    };
                    let values = env.run.releasing(|| env.run.held(evaluate(&values, env)?))?;
                    let members = values.chunks(2).map(member).collect::<Vec<_>>().join(", ");
                    library::joined(["{", &members, "}"], "")
                })
            }
            (_, count) => {
                let procedure =
                    functions::callable(name).filter(|procedure| procedure.takes(count));
                let unknown = || lacking(format_args!("function {name} with {count} arguments"));
                self.procedure(procedure.ok_or_else(unknown)?, arguments)?
            }
        })
    }

    /// A function of any values, each as a result would show it.
    fn of_texts(
        &mut self,
        arguments: Vec<Typed>,
        make: fn(&[Datum]) -> Result<Datum>,
    ) -> Result<Typed> {
        let arguments =
            arguments.into_iter().map(|own| self.settle(own)).collect::<Result<Vec<_>>>()?;
        Ok(Typed::new(Type::TEXT, move |env| {
            let texts = arguments.iter().map(|argument| {
                let text = match (argument.code)(env)? {
                    same @ (Datum::Null | Datum::Text(_)) => same,
                    other => env.run.objects.text_of(&other, &argument.own_type).into(),
                };
                env.run.hold(text.bytes()).map(|()| text)
            });
            env.run.releasing(|| make(&texts.collect::<Result<Vec<_>>>()?))
        }))
    }

    fn procedure(
        &mut self,
        procedure: &'static functions::Procedure,
        arguments: Vec<Typed>,
    ) -> Result<Typed> {
        let element = arguments.first().and_then(|first| element_of(&first.own_type));
        let element = element.cloned().unwrap_or(Type::TEXT);
        let actual = |declared: &Type| match *declared {
            Type::ANYARRAY => array_type(&element),
            Type::ANYELEMENT => Ok(element.clone()),
            _ => Ok(declared.clone()),
        };
        let codes = arguments.into_iter().zip(&procedure.parameters).map(|(argument, declared)| {
            let argument = match (declared, family(&argument.own_type)) {
                (&Type::ANY, _) => self.settle(argument),
                (&Type::TEXT_ARRAY, Family::Array) | (&Type::INT8, Family::Number) => {
                    self.convert(argument, declared)
                }
                _ => self.coerce(argument, &actual(declared)?),
            };
            Ok(argument?.code)
        });
        let codes = codes.collect::<Result<Vec<_>>>()?;
        Ok(Typed::new(actual(&procedure.result)?, move |env| {
            procedure.call(env.run.objects, evaluate(&codes, env)?)
        }))
    }

    /// Nothing if it is not a function that returns a set.
    pub(super) fn set(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Set>> {
        let element = arguments.first().and_then(|first| element_of(&first.own_type)).cloned();
        let fixed = |own_type, rows| Some((own_type, Typed::constant(Type::UNKNOWN, rows).code));
        let none = || Datum::array(Vec::<Datum>::new());
        Ok(match (name, arguments, element) {
            ("unnest", [array], Some(element)) => Some((element, array.code.clone())),
            ("generate_subscripts", [array, dimension], Some(_)) => {
                let codes = [array.code.clone(), self.coerce(dimension.clone(), &Type::INT4)?.code];
                let subscripts = Typed::new(Type::INT4_ARRAY, move |env| {
                    Ok(library::dimension(&evaluate(&codes, env)?).map(Datum::array).into())
                });
                Some((Type::INT4, subscripts.code))
            }
            ("_pg_expandarray", [array], Some(element)) => {
                let records = array.clone().map(Type::RECORD_ARRAY, |array| {
                    Datum::array(
                        (1..).zip(array.items()).map(|(n, x): (i64, _)| Datum::array(row![x, n])),
                    )
                });
                Some((record(&[("x", element), ("n", Type::INT4)]), records.code))
            }
            ("generate_series", [start, end], _) => {
                Some(self.series([start.clone(), end.clone()])?)
            }
            ("pg_get_keywords", [], _) => fixed(
                record(&[("word", Type::TEXT), ("catcode", Type::CHAR), ("catdesc", Type::TEXT)]),
                keywords(),
            ),
            // Barrow has no table partitions, channels or extensions.
            ("pg_partition_ancestors", [_], _) => fixed(Type::REGCLASS, none()),
            ("pg_listening_channels", [], _) => fixed(Type::TEXT, none()),
            ("pg_available_extensions", [], _) => {
                let fields = [
                    ("name", Type::NAME),
                    ("default_version", Type::TEXT),
                    ("comment", Type::TEXT),
                ];
                fixed(record(&fields), none())
            }
            _ => None,
        })
    }

    fn series(&mut self, ends: [Typed; 2]) -> Result<Set> {
        let own_type = meeting_type([&Type::INT4, &ends[0].own_type, &ends[1].own_type])?;
        if family(&own_type) != Family::Integer {
            return Err(lacking(format_args!("a series of {}", types::name_of(&own_type))));
        }
        let ends = self.both(ends, &own_type)?.map(|end| end.code);
        let series = Typed::new(Type::INT8_ARRAY, move |env| {
            let [Datum::Int(start), Datum::Int(end)] = evaluate(&ends, env)?[..] else {
                return Ok(Datum::Null);
            };
            let count = usize::try_from(end.saturating_sub(start)).unwrap_or_default();
            env.run.hold(count.saturating_mul(size_of::<Datum>()))?;
            Ok(Datum::array(start..=end))
        });
        Ok((own_type, series.code))
    }
}
