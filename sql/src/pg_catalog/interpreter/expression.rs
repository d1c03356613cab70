//! Expressions, but for operators and calls.

use postgres_types::{Kind, Type};
use sqlparser::ast::{self, AccessExpr, Expr, Ident, Subscript, UnaryOperator};

use super::operator::not_if;
use super::{Code, Compiler, Form, Typed, evaluate, lacking};
use crate::binder::parameter_index;
use crate::error::{Error, Result, code};
use crate::pg_catalog::convert::{is_castable, parse};
use crate::pg_catalog::datum::{Datum, Rows};
use crate::pg_catalog::objects::unknown;
use crate::pg_catalog::types::{self, element_of};
use crate::syntax::{is_bare, normalize};

/// All of them compare bytes.
const COLLATIONS: [&str; 4] = ["default", "C", "POSIX", "ucs_basic"];

impl Compiler<'_> {
    pub(super) fn expression(&mut self, expr: &Expr) -> Result<Typed> {
        let start = self.reads.len();
        let compiled = self.any_expression(expr)?;
        if self.levels.last().is_some_and(|level| level.group_by.contains(expr)) {
            self.forget_own_reads(start);
        }
        Ok(compiled)
    }

    pub(super) fn expressions<'e>(
        &mut self,
        all: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Typed>> {
        all.into_iter().map(|expr| self.expression(expr)).collect()
    }

    pub(super) fn of_type(&mut self, expr: &Expr, expected: &Type) -> Result<Code<Datum>> {
        let value = self.expression(expr)?;
        Ok(self.coerce(value, expected)?.code)
    }

    fn any_expression(&mut self, expr: &Expr) -> Result<Typed> {
        let mut is = |operand: &Expr, value: Datum, negated: bool| {
            let operand = self.expression(operand)?;
            let operand =
                if value.is_null() { operand } else { self.coerce(operand, &Type::BOOL)? };
            Ok(operand.map(Type::BOOL, move |own| ((own == value) != negated).into()))
        };
        match expr {
            Expr::IsNull(operand) => is(operand, Datum::Null, false),
            Expr::IsNotNull(operand) => is(operand, Datum::Null, true),
            Expr::IsTrue(operand) => is(operand, true.into(), false),
            Expr::IsNotTrue(operand) => is(operand, true.into(), true),
            Expr::IsFalse(operand) => is(operand, false.into(), false),
            Expr::IsNotFalse(operand) => is(operand, false.into(), true),
            Expr::Identifier(name) => match self.column(None, name) {
                Err(_) if is_bare(expr, "user") => self.apply("current_user", Vec::new()),
                column => column,
            },
            Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => {
                self.column(Some(table), name)
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.accesses(root, access_chain),
            Expr::Value(literal) => self.literal(&literal.value),
            Expr::Nested(inner) => self.expression(inner),
            Expr::Collate { expr, collation } => {
                let name = collation.0.last().and_then(|part| part.as_ident()).map(normalize);
                match name.is_some_and(|name| COLLATIONS.contains(&name.as_str())) {
                    true => self.expression(expr),
                    false => Err(lacking(format_args!("collation {collation}"))),
                }
            }
            Expr::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                ..
            } => self.cast(expr, data_type),
            Expr::TypedString(typed) => {
                self.cast(&Expr::Value(typed.value.clone()), &typed.data_type)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                let operand = self.expression(expr)?;
                Ok(not_if(true, self.coerce(operand, &Type::BOOL)?))
            }
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match &**expr {
                    Expr::Value(literal) if let ast::Value::Number(digits, _) = &literal.value => {
                        number(&format!("{op}{digits}"))
                    }
                    _ => {
                        let operand = self.expression(expr)?;
                        self.binary(Typed::constant(Type::INT2, 0), &op.to_string(), operand)
                    }
                }
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Array(array) => {
                let items = self.expressions(&array.elem)?;
                self.array(items)
            }
            Expr::Exists { subquery, negated } => {
                let (rows, negated) = (self.subquery(subquery)?.rows, *negated);
                Ok(Typed::new(Type::BOOL, move |env| Ok((rows(env)?.is_empty() == negated).into())))
            }
            Expr::Subquery(query) => {
                let (own_type, rows) = self.single_column(query)?;
                Ok(Typed::new(own_type, move |env| match &*rows(env)? {
                    [] => Ok(Datum::Null),
                    [row] => Ok(row[0].clone()),
                    _ => Err(Error::new(
                        code::TOO_MANY_ROWS,
                        "more than one row returned by a subquery used as an expression",
                    )),
                }))
            }
            Expr::Function(function) => self.call(function),
            Expr::Trim { .. } | Expr::Substring { .. } | Expr::Position { .. } => {
                self.keyword_call(expr)
            }
            _ => self.operation(expr),
        }
    }

    fn column(&mut self, table: Option<&Ident>, ident: &Ident) -> Result<Typed> {
        let (table, name, at) = (table.map(normalize), normalize(ident), ident.span.start);
        let error = |code, problem| {
            let full =
                table.as_ref().map_or_else(|| name.clone(), |table| format!("{table}.{name}"));
            Err(Error::new(code, format!("column \"{full}\" {problem}")).at(at))
        };
        for level in self.levels.iter().rev() {
            let mut found = level.columns.iter().filter(|column| {
                column.name == name
                    && table.as_ref().map_or(!column.is_merged, |table| column.table == *table)
            });
            match (found.next(), found.next()) {
                (Some(column), None) => return Ok(self.read(column.at, column.own_type.clone())),
                (Some(_), Some(_)) => return error(code::AMBIGUOUS_COLUMN, "is ambiguous"),
                (None, _) => {}
            }
        }
        error(code::UNKNOWN_COLUMN, "does not exist")
    }

    fn literal(&mut self, literal: &ast::Value) -> Result<Typed> {
        Ok(match literal {
            ast::Value::Null => Typed::constant(Type::UNKNOWN, Datum::Null),
            ast::Value::Boolean(value) => Typed::constant(Type::BOOL, *value),
            ast::Value::Number(digits, _) => number(digits)?,
            ast::Value::Placeholder(name) => {
                let index = parameter_index(name)?;
                self.parameters.resize(self.parameters.len().max(index + 1), None);
                let own_type = self.parameters[index].clone().unwrap_or(Type::UNKNOWN);
                if types::family(element_of(&own_type).unwrap_or(&own_type)) == types::Family::Other
                {
                    return Err(lacking(format_args!("type {}", types::name_of(&own_type))));
                }
                let value = Typed::new(own_type, move |env| Ok(env.run.parameters[index].clone()));
                Typed { form: Form::Parameter(index), ..value }
            }
            ast::Value::HexStringLiteral(_) => return Err(lacking("a blob")),
            string => {
                let text = string.clone().into_string().ok_or_else(|| lacking("this literal"))?;
                Typed::constant(Type::UNKNOWN, text)
            }
        })
    }

    fn cast(&mut self, expr: &Expr, data_type: &ast::DataType) -> Result<Typed> {
        let (value, text) = (self.expression(expr)?, data_type.to_string());
        let to = types::spelled(&text).ok_or_else(|| unknown(&text, &Type::REGTYPE))?;
        // Those would cut, pad, round or check the value.
        if text.contains('(') || to == Type::JSON && value.form != Form::Null {
            return Err(lacking(format_args!("a cast to {text}")));
        } else if !is_castable(&value.own_type, &to) {
            let [from, to] = [&value.own_type, &to].map(types::name_of);
            return Err(lacking(format_args!("a cast from {from} to {to}")));
        }
        let value = self.convert(value, &to)?;
        match data_type {
            // Without a length, they hold one character.
            ast::DataType::Char(_) | ast::DataType::Character(_) => {
                Ok(Typed { own_type: to, ..self.convert(value, &Type::CHAR)? })
            }
            _ => Ok(value),
        }
    }

    fn accesses(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let (mut value, chain) = match (root, chain) {
            (Expr::Identifier(table), [AccessExpr::Dot(Expr::Identifier(name)), rest @ ..]) => {
                (self.column(Some(table), name)?, rest)
            }
            _ => (self.expression(root)?, chain),
        };
        for access in chain {
            value = match (access, value.own_type.clone().kind()) {
                (AccessExpr::Subscript(Subscript::Index { index }), Kind::Array(element)) => {
                    let index = self.of_type(index, &Type::INT4)?;
                    Typed::new(element.clone(), move |env| {
                        let (array, index) = ((value.code)(env)?, index(env)?);
                        let offset = index.int().saturating_sub(array.subscripts().start);
                        let offset = usize::try_from(offset).ok().filter(|_| !index.is_null());
                        Ok(offset.and_then(|offset| array.items().get(offset)).into())
                    })
                }
                (AccessExpr::Dot(Expr::Identifier(name)), Kind::Composite(fields))
                    if let Some(index) =
                        fields.iter().position(|own| own.name() == normalize(name)) =>
                {
                    value.map(fields[index].type_().clone(), move |record| {
                        record.items().get(index).into()
                    })
                }
                _ => return Err(lacking("this subscript or field")),
            };
        }
        Ok(value)
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.expression(operand)).transpose()?;
        let mut conditions = Vec::new();
        for branch in branches {
            let condition = self.expression(&branch.condition)?;
            conditions.push(match &operand {
                Some(operand) => self.binary(operand.clone(), "=", condition)?.code,
                None => self.coerce(condition, &Type::BOOL)?.code,
            });
        }
        let results =
            self.expressions(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        let (own_type, results) = self.unify(results)?;
        Ok(Typed::new(own_type, move |env| {
            for (condition, result) in conditions.iter().zip(&results) {
                if condition(env)?.is_true() {
                    return result(env);
                }
            }
            results.get(conditions.len()).map_or(Ok(Datum::Null), |otherwise| otherwise(env))
        }))
    }

    pub(super) fn array(&mut self, items: Vec<Typed>) -> Result<Typed> {
        let is_constant = items.iter().all(|item| item.form != Form::Varying);
        let (element, items) = self.unify(items)?;
        let array =
            Typed::new(array_type(&element)?, move |env| Ok(Datum::array(evaluate(&items, env)?)));
        Ok(match is_constant {
            true => {
                Typed { code: self.once(array.code, Datum::bytes), form: Form::Constant, ..array }
            }
            false => array,
        })
    }

    /// `ARRAY(SELECT ...)`.
    pub(super) fn array_of_rows(&mut self, query: &ast::Query) -> Result<Typed> {
        let ((element, rows), reads) = self.watching(|this| this.single_column(query))?;
        let array = Typed::new(array_type(&element)?, move |env| {
            Ok(Datum::array(rows(env)?.iter().map(|row| &row[0])))
        });
        Ok(match reads.is_empty() {
            true => {
                Typed { code: self.once(array.code, Datum::bytes), form: Form::Constant, ..array }
            }
            false => array,
        })
    }

    fn single_column(&mut self, query: &ast::Query) -> Result<(Type, Code<Rows>)> {
        let source = self.subquery(query)?;
        match &source.columns[..] {
            [(_, own_type)] => Ok((own_type.clone(), source.rows)),
            _ => Err(Error::new(code::SYNTAX, "subquery must return only one column")),
        }
    }
}

pub(super) fn array_type(element: &Type) -> Result<Type> {
    types::array_of(element)
        .ok_or_else(|| lacking(format_args!("an array of {}", types::name_of(element))))
}

/// Of the narrowest type, from `integer` up, that holds it.
fn number(digits: &str) -> Result<Typed> {
    let typed = |own_type: Type| Ok(Typed::constant(own_type.clone(), parse(digits, &own_type)?));
    match digits.parse::<i64>() {
        Ok(value) if i32::try_from(value).is_ok() => Ok(Typed::constant(Type::INT4, value)),
        Ok(value) => Ok(Typed::constant(Type::INT8, value)),
        Err(_) => typed(Type::NUMERIC),
    }
}
