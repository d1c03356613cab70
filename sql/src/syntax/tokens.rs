//! PostgreSQL's tokens, with CQL's literals turned into ones that `sqlparser` can parse.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::{DIALECT, MAP_LITERAL, SET_LITERAL};
use crate::error::{Error, Result, code};

pub const STATEMENT_BYTES_MAX: usize = 64 << 20;
pub(super) const NESTING_MAX: usize = 64;
/// Each operator in a chain deepens the syntax tree, and so the stack that walks it.
const CHAINED_OPERATORS_MAX: usize = 1000;
const UUID_CHARS: u64 = 36;

pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(Error::new(code::LIMIT_EXCEEDED, "a statement may be at most 64 MiB long")
            .with_hint("Load large data with COPY."));
    }
    let raw = Tokenizer::new(&DIALECT, text).tokenize_with_location();
    let raw = raw.map_err(|error| {
        Error::new(code::SYNTAX, format!("syntax error: {}", error.message)).at(error.location)
    })?;
    let mut rewriter = Rewriter {
        tokens: Vec::with_capacity(raw.len()),
        open: Vec::new(),
        chain: Chain::default(),
    };
    let mut rest = raw.into_iter();
    while let Some(token) = take_uuid(&mut rest).or_else(|| rest.next()) {
        rewriter.push(token)?;
    }
    Ok(rewriter.tokens)
}

/// A bare UUID reads as a run of numbers, words and minus signs.
fn take_uuid(rest: &mut std::vec::IntoIter<TokenWithSpan>) -> Option<TokenWithSpan> {
    let tokens = rest.as_slice();
    let start = tokens.first()?.span.start;
    let end = Location::new(start.line, start.column + UUID_CHARS);
    let is_part = |token: &&TokenWithSpan| {
        token.span.end <= end
            && matches!(token.token, Token::Number(..) | Token::Word(_) | Token::Minus)
    };
    let parts = &tokens[..tokens.iter().take_while(is_part).count()];
    if parts.last()?.span.end != end {
        return None;
    }
    let text: String = parts.iter().map(ToString::to_string).collect();
    uuid::Uuid::try_parse(&text).ok()?;
    rest.nth(parts.len() - 1);
    Some(TokenWithSpan::new(Token::SingleQuotedString(text), Span::new(start, end)))
}

struct Rewriter {
    tokens: Vec<TokenWithSpan>,
    /// For each open bracket, where the function name is if it is a brace, and the chain before it.
    open: Vec<(Option<usize>, Chain)>,
    chain: Chain,
}

#[derive(Clone, Copy, Default)]
struct Chain {
    operators: usize,
    /// Those that a comma does not end.
    lasting: usize,
    /// The most that `operators` has been within the current bracket.
    deepest: usize,
}

impl Rewriter {
    fn push(&mut self, TokenWithSpan { token, span }: TokenWithSpan) -> Result<()> {
        let token = match token {
            Token::Whitespace(_) => return Ok(()),
            Token::Number(digits, is_long) if digits.contains('_') => {
                Token::Number(digits.replace('_', ""), is_long)
            }
            Token::Word(word)
                if word.keyword == Keyword::PARTITION
                    && self
                        .tokens
                        .last()
                        .is_some_and(|last| super::is_word(&last.token, "per")) =>
            {
                return Err(Error::unsupported(
                    "PER PARTITION LIMIT",
                    "Filter on row_number() OVER (PARTITION BY ...).",
                )
                .at(span.start));
            }
            // `{a, b}` and `{k: v}` become function calls.
            Token::LBrace => {
                self.open(Some(self.tokens.len()), span)?;
                self.tokens.push(TokenWithSpan::new(Token::make_word(SET_LITERAL, None), span));
                Token::LParen
            }
            Token::Colon if let Some((Some(name), _)) = self.open.last() => {
                self.tokens[*name].token = Token::make_word(MAP_LITERAL, None);
                Token::Comma
            }
            Token::RBrace if matches!(self.open.last(), Some((Some(_), _))) => {
                self.close();
                Token::RParen
            }
            Token::LParen | Token::LBracket => self.open(None, span).map(|()| token)?,
            Token::RParen | Token::RBracket if matches!(self.open.last(), Some((Some(_), _))) => {
                return Err(Error::new(
                    code::SYNTAX,
                    format!("syntax error: expected }}, found {token}"),
                )
                .at(span.start));
            }
            Token::RParen | Token::RBracket => {
                self.close();
                token
            }
            // `c>-1` is a comparison with a negative number, not an operator of its own.
            Token::CustomBinaryOperator(operator)
                if let Some(comparison) = comparison_before_sign(&operator) =>
            {
                self.tokens.push(TokenWithSpan::new(comparison, span));
                if operator.ends_with('-') { Token::Minus } else { Token::Plus }
            }
            Token::Word(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("filtering") =>
            {
                let is_allow = |last: &mut TokenWithSpan| super::is_word(&last.token, "allow");
                if self.tokens.pop_if(is_allow).is_some() {
                    return Ok(());
                }
                Token::Word(word)
            }
            token => token,
        };
        self.count(&token, span)?;
        self.tokens.push(TokenWithSpan::new(token, span));
        Ok(())
    }

    fn open(&mut self, brace_name: Option<usize>, span: Span) -> Result<()> {
        if self.open.len() == NESTING_MAX {
            return Err(Error::new(
                code::TOO_COMPLEX,
                format!("brackets nest more than {NESTING_MAX} deep"),
            )
            .at(span.start));
        }
        self.open.push((brace_name, self.chain));
        (self.chain.lasting, self.chain.deepest) = (self.chain.operators, self.chain.operators);
        Ok(())
    }

    fn close(&mut self) {
        if let Some((_, outer)) = self.open.pop() {
            self.chain = Chain { operators: self.chain.deepest, ..outer };
        }
    }

    fn count(&mut self, token: &Token, span: Span) -> Result<()> {
        use Keyword::{EXCEPT, INTERSECT, JOIN, NoKeyword, UNION, WHEN};
        match token {
            Token::SemiColon => self.chain = Chain::default(),
            Token::Comma => self.chain.operators = self.chain.lasting,
            Token::Word(word) => match word.keyword {
                UNION | INTERSECT | EXCEPT | JOIN => {
                    self.chain.lasting += 1;
                    self.chain.operators = self.chain.lasting;
                }
                WHEN => self.chain.operators = self.chain.lasting,
                NoKeyword if !super::is_word(token, "contains") => {}
                _ => self.chain.operators += 1,
            },
            Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Placeholder(_)
            | Token::LParen
            | Token::RParen => {}
            _ => self.chain.operators += 1,
        }
        self.chain.deepest = self.chain.deepest.max(self.chain.operators);
        if self.chain.operators > CHAINED_OPERATORS_MAX {
            let error = Error::new(
                code::TOO_COMPLEX,
                format!("an expression chains more than {CHAINED_OPERATORS_MAX} operators"),
            );
            return Err(error.with_hint("Write a long run of ORs as one IN list.").at(span.start));
        }
        Ok(())
    }
}

fn comparison_before_sign(operator: &str) -> Option<Token> {
    Some(match operator.strip_suffix(['-', '+'])? {
        "<" => Token::Lt,
        "<=" => Token::LtEq,
        ">" => Token::Gt,
        ">=" => Token::GtEq,
        "<>" => Token::Neq,
        _ => return None,
    })
}
