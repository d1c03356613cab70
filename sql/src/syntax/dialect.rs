//! PostgreSQL's dialect, with CQL's operators.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{self, Expr, Ident};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::is_word;
use crate::guard::abandon;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};
/// The functions that `c CONTAINS v` and `c CONTAINS KEY k` are parsed as.
pub(crate) const CONTAINS: &str = "contains_value";
pub(crate) const CONTAINS_KEY: &str = "contains_key";

thread_local! {
    /// How many more operands this thread may try to parse. Where one reading of some brackets fails
    /// `sqlparser` tries another, so each level of them can double the work.
    pub(super) static ATTEMPTS_LEFT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub(super) struct Barrow;

macro_rules! as_in_postgres {
    ($($method:ident($($argument:ident: $argument_type:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($argument: $argument_type),*) -> $result {
            POSTGRES.$method($($argument),*)
        }
    )*};
}

/// `name(arguments)`.
pub(crate) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|argument| ast::FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn is_next(parser: &Parser, word: &str) -> bool {
    is_word(&parser.peek_token_ref().token, word)
}

/// Words that begin an expression otherwise than `sqlparser` has it.
fn parse_word(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let token = |index| &parser.peek_nth_token_ref(index).token;
    let is_among = |words: &[&str]| words.iter().any(|word| is_word(token(0), word));
    let is_call = *token(1) == Token::LParen;
    let is_quantity = matches!(
        token(1),
        Token::SingleQuotedString(_) | Token::Number(..) | Token::Placeholder(_)
    );
    // In CQL these are ordinary names of columns.
    if !is_call
        && (is_among(&["exists", "trim", "user"]) || is_among(&["interval"]) && !is_quantity)
    {
        Some(parser.parse_identifier().map(Expr::Identifier))
    } else if !is_call && is_among(&["current_schema", "current_role"]) {
        Some(parser.parse_identifier().map(|name| call(&name.value, [])))
    } else if is_among(&["pg_catalog"]) && *token(1) == Token::Period && *token(3) == Token::LParen
    {
        // Every function is there.
        (0..2).for_each(|_| parser.advance_token());
        Some(parser.parse_prefix())
    } else {
        None
    }
}

/// CQL's type hints: `(int)1` is a cast, and the type of a collection comes from its place.
fn parse_type_hint(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let token = |index| &parser.peek_nth_token_ref(index).token;
    let (Token::LParen, Token::Word(name)) = (token(0), token(1)) else { return None };
    let is_nested = *token(2) == Token::Lt
        && ["frozen", "list", "set", "map", "tuple"].iter().any(|word| is_word(token(1), word));
    let end = if is_nested { (3..64).find(|index| *token(*index) == Token::RParen)? } else { 2 };
    let is_scalar = super::scalar_type_named(&name.value.to_ascii_lowercase()).is_some();
    let is_hint = match token(end + 1) {
        _ if *token(end) != Token::RParen => false,
        Token::Number(..)
        | Token::SingleQuotedString(_)
        | Token::Placeholder(_)
        | Token::HexStringLiteral(_)
            if is_scalar =>
        {
            true
        }
        _ if is_nested => token(end - 1).to_string().ends_with('>'),
        next => is_word(next, super::RECORD_LITERAL),
    };
    let data_type = ast::DataType::Custom(vec![Ident::new(&name.value)].into(), Vec::new());
    (0..=is_hint.then_some(end)?).for_each(|_| parser.advance_token());
    Some(parser.parse_prefix().map(|expr| match is_scalar {
        true => Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: expr.into(),
            data_type,
            array: false,
            format: None,
        },
        false => expr,
    }))
}

impl Dialect for Barrow {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    as_in_postgres! {
        is_delimited_identifier_start(character: char) -> bool;
        is_identifier_start(character: char) -> bool;
        is_identifier_part(character: char) -> bool;
        is_custom_operator_part(character: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        allow_extract_custom() -> bool;
        allow_extract_single_quotes() -> bool;
        supports_array_typedef_with_brackets() -> bool;
        supports_bitwise_shift_operators() -> bool;
        supports_comma_separated_trim() -> bool;
        supports_empty_projections() -> bool;
        supports_filter_during_aggregation() -> bool;
        supports_group_by_expr() -> bool;
        supports_interval_options() -> bool;
        supports_nested_comments() -> bool;
        supports_notnull_operator() -> bool;
        supports_numeric_literal_underscores() -> bool;
        supports_string_escape_constant() -> bool;
        supports_unicode_string_literal() -> bool;
    }

    fn supports_in_empty_list(&self) -> bool {
        true
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if ATTEMPTS_LEFT.replace(ATTEMPTS_LEFT.get().saturating_sub(1)) == 0 {
            abandon(ParserError::RecursionLimitExceeded.into());
        }
        match parser.peek_token_ref().token {
            Token::Word(_) => parse_word(parser),
            _ => parse_type_hint(parser),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        if is_next(parser, "contains") {
            Some(Ok(self.prec_value(Precedence::Eq)))
        } else {
            POSTGRES.get_next_precedence(parser)
        }
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{COLLATE, DISTINCT, FROM, IS, NOT};
        // sqlparser takes it only after a name or a literal, and not after a cast.
        if parser.parse_keyword(COLLATE) {
            let collate = |collation| Expr::Collate { expr: left.clone().into(), collation };
            return Some(parser.parse_object_name(false).map(collate));
        }
        let build: fn(Expr, Expr) -> Expr = match () {
            // sqlparser would take all that follows, an AND too, for the right side of these two.
            () if parser.parse_keywords(&[IS, DISTINCT, FROM]) => {
                |left, right| Expr::IsDistinctFrom(left.into(), right.into())
            }
            () if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) => {
                |left, right| Expr::IsNotDistinctFrom(left.into(), right.into())
            }
            () if is_next(parser, "contains") => {
                parser.advance_token();
                match parser.parse_keyword(Keyword::KEY) {
                    true => |map, key| call(CONTAINS_KEY, [map, key]),
                    false => |collection, value| call(CONTAINS, [collection, value]),
                }
            }
            () => return None,
        };
        Some(parser.parse_subexpr(precedence).map(|right| build(left.clone(), right)))
    }
}
