//! PostgreSQL's tokens, with CQL's literals turned into ones that `sqlparser` can parse.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::lexical::{self, RANGE_MARK};
use super::{DIALECT, MAP_LITERAL, PER_PARTITION, RECORD_LITERAL, SET_LITERAL, SLICE, is_word};
use crate::error::{Error, Result, code};
use crate::guard::{abandon, surviving_panics};
use crate::limits::{CHAINED_OPERATORS_MAX, NESTING_MAX, STATEMENT_BYTES_MAX};
use crate::value::duration;

/// What a token comes to take in memory, with its part of the syntax tree and the plan.
const OPERAND_BYTES: usize = 512;
const SIGN_BYTES: usize = 100;
const QUERY_BYTES: usize = 8 << 10;
const UUID_CHARS: u64 = 36;
const ISO_DURATION_CHARS: u64 = 20;

pub(super) struct Tokens {
    pub tokens: Vec<TokenWithSpan>,
    /// The longest chain of operators.
    pub depth: usize,
}

pub(super) fn memory_bytes(token: &Token) -> usize {
    match token {
        Token::Word(word) if word.keyword == Keyword::SELECT => QUERY_BYTES,
        Token::SingleQuotedString(text) => OPERAND_BYTES + text.len(),
        Token::Word(_) | Token::Number(..) | Token::Placeholder(_) => OPERAND_BYTES,
        _ => SIGN_BYTES,
    }
}

/// `reserve` is told the memory that is needed so far, and can refuse it.
fn raw_tokens(
    text: &str,
    reserve: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut bytes) = (Vec::new(), text.len());
    let count = |token: TokenWithSpan| {
        bytes += memory_bytes(&token.token);
        reserve(bytes).map_or_else(|error| abandon(error), |()| token)
    };
    let text = lexical::respell(text);
    surviving_panics(|| {
        let mut tokenizer = Tokenizer::new(&DIALECT, &text);
        tokenizer.tokenize_with_location_into_buf_with_mapper(&mut tokens, count).map_err(|error| {
            Error::new(code::SYNTAX, format!("syntax error: {}", error.message)).at(error.location)
        })
    })?;
    Ok(tokens)
}

pub(super) fn tokenize(text: &str, reserve: &mut dyn FnMut(usize) -> Result<()>) -> Result<Tokens> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(Error::new(code::LIMIT_EXCEEDED, "a statement may be at most 64 MiB long")
            .with_hint("Load large data with COPY."));
    }
    let raw = raw_tokens(text, reserve)?;
    let mut rewriter = Rewriter {
        tokens: Vec::with_capacity(raw.len()),
        open: Vec::new(),
        chain: Chain::default(),
        depth: 0,
        markers: 0,
    };
    let mut rest = raw.into_iter();
    loop {
        if let Some((uuid, span)) =
            take_literal(&mut rest, UUID_CHARS, |text| uuid::Uuid::try_parse(text).is_ok())
        {
            rewriter.emit([Token::SingleQuotedString(uuid)], span);
        } else if let Some((duration, span)) = take_duration(&mut rest) {
            let cast = [
                Token::SingleQuotedString(duration),
                Token::DoubleColon,
                Token::make_word("duration", None),
            ];
            rewriter.emit([Token::LParen].into_iter().chain(cast).chain([Token::RParen]), span);
        } else if let Some(token) = rest.next() {
            rewriter.push(token)?;
        } else {
            return Ok(Tokens { tokens: rewriter.tokens, depth: rewriter.depth });
        }
    }
}

type Rest = std::vec::IntoIter<TokenWithSpan>;

/// A literal of so many characters that reads as a run of numbers, words and signs.
#[inline]
fn take_literal(
    rest: &mut Rest,
    chars: u64,
    is_literal: fn(&str) -> bool,
) -> Option<(String, Span)> {
    let tokens = rest.as_slice();
    let start = tokens.first()?.span.start;
    let end = Location::new(start.line, start.column + chars);
    let is_part = |token: &&TokenWithSpan| {
        token.span.end <= end
            && matches!(
                token.token,
                Token::Number(..) | Token::Word(_) | Token::Minus | Token::Colon
            )
    };
    let parts = &tokens[..tokens.iter().take_while(is_part).count()];
    if parts.last()?.span.end != end {
        return None;
    }
    let text = Some(parts.iter().map(ToString::to_string).collect::<String>())
        .filter(|text| is_literal(text))?;
    rest.nth(parts.len() - 1);
    Some((text, Span::new(start, end)))
}

/// `1h30m`, or in capitals `P1DT2H` or `P0001-02-03T04:05:06`.
#[inline]
fn take_duration(rest: &mut Rest) -> Option<(String, Span)> {
    let (first, second) = (rest.as_slice().first()?, rest.as_slice().get(1));
    let last = match (&first.token, second) {
        (Token::Number(..), Some(unit @ TokenWithSpan { token: Token::Word(_), .. })) => unit,
        (Token::Word(word), _)
            if word.value.starts_with('P') && !word.value.contains(char::is_lowercase) =>
        {
            first
        }
        _ => return None,
    };
    let is_duration = |text: &str| duration::parse_cql(text).is_some();
    let chars = last.span.end.column.checked_sub(first.span.start.column)?;
    take_literal(rest, chars, is_duration)
        .or_else(|| take_literal(rest, ISO_DURATION_CHARS, is_duration))
}

struct Rewriter {
    tokens: Vec<TokenWithSpan>,
    /// Each open bracket, and the chain before it.
    open: Vec<(Bracket, Chain)>,
    chain: Chain,
    depth: usize,
    /// How many `?` there have been.
    markers: usize,
}

/// With the index of its first token.
#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    Round,
    Square(usize),
    /// A square one with `..` in it.
    Slice,
    Curly(usize),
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
    fn emit(&mut self, tokens: impl IntoIterator<Item = Token>, span: Span) {
        self.tokens.extend(tokens.into_iter().map(|token| TokenWithSpan::new(token, span)));
    }

    fn ends_with(&self, words: &[&str]) -> bool {
        self.tokens.len() >= words.len()
            && self
                .tokens
                .iter()
                .rev()
                .zip(words.iter().rev())
                .all(|(last, word)| is_word(&last.token, word))
    }

    fn last(&self) -> Option<&Token> {
        self.tokens.last().map(|last| &last.token)
    }

    /// A colon within braces makes them a map or, after the name of a field, a record.
    fn note_colon(&mut self, name_at: usize) {
        let is_field = |word: &sqlparser::tokenizer::Word| {
            word.quote_style.is_some()
                || !["true", "false", "null", "nan", "infinity"]
                    .contains(&word.value.to_ascii_lowercase().as_str())
        };
        let function = match self.tokens.as_mut_slice() {
            [.., before, last]
                if let (Token::LParen | Token::Comma, Token::Word(word)) =
                    (&before.token, &last.token)
                    && is_field(word) =>
            {
                last.token = Token::SingleQuotedString(super::normalize(&word.to_ident(last.span)));
                RECORD_LITERAL
            }
            _ => MAP_LITERAL,
        };
        self.tokens[name_at].token = Token::make_word(function, None);
    }

    /// The clauses that CQL puts where `sqlparser` has none. Returns whether the token is used up.
    #[inline]
    fn move_clause(&mut self, token: &Token, span: Span) -> bool {
        if !matches!(self.last(), Some(Token::Word(word)) if matches!(word.keyword, Keyword::JSON | Keyword::LIMIT | Keyword::IN))
        {
            return false;
        }
        let (count, word) = (self.tokens.len(), |word| Token::make_word(word, None));
        let starts_item = matches!(
            token,
            Token::Mul
                | Token::Word(_)
                | Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::LBrace
        );
        if self.ends_with(&["select", "json"])
            && starts_item
            && !is_word(token, "from")
            && !is_word(token, "as")
            && (self.open.is_empty()
                || count >= 4 && is_word(&self.tokens[count - 4].token, "copy"))
        {
            self.tokens.swap(count - 1, count - 2);
        } else if self.ends_with(&["per", "partition", "limit"]) {
            self.tokens.truncate(count - 3);
            self.emit(
                [word("offset"), word(PER_PARTITION), Token::LParen, token.clone(), Token::RParen],
                span,
            );
            return true;
        } else if self.ends_with(&["in"])
            && !self.ends_with(&["not", "in"])
            && matches!(token, Token::Placeholder(_))
            && self.open.is_empty()
        {
            self.tokens.pop();
            self.emit([Token::Eq, word("any"), Token::LParen, token.clone(), Token::RParen], span);
            return true;
        }
        false
    }

    /// Before `ANY` and `ALL`, `sqlparser` takes `=` and not `OPERATOR(pg_catalog.=)`.
    fn unwrap_operator(&mut self) {
        if let [.., word, _, namespace, _, operator, close] = &mut self.tokens[..]
            && is_word(&word.token, "operator")
            && is_word(&namespace.token, "pg_catalog")
            && close.token == Token::RParen
        {
            std::mem::swap(word, operator);
            self.tokens.truncate(self.tokens.len() - 5);
        }
    }

    fn push(&mut self, TokenWithSpan { mut token, span }: TokenWithSpan) -> Result<()> {
        if matches!(token, Token::Whitespace(_)) {
            return Ok(());
        } else if token == Token::Question
            || matches!(&token, Token::Placeholder(name) if name == "?")
        {
            self.markers += 1;
            token = Token::Placeholder(format!("${}", self.markers));
        }
        if self.move_clause(&token, span) {
            return Ok(());
        }
        let (bracket, null) =
            (self.open.last().map(|(bracket, _)| *bracket), || Token::make_word("null", None));
        let token = match token {
            Token::Number(digits, is_long) if digits.contains('_') => {
                Token::Number(digits.replace('_', ""), is_long)
            }
            // Braces become calls of functions.
            Token::LBrace => {
                self.open(Bracket::Curly(self.tokens.len()), span)?;
                self.emit([Token::make_word(SET_LITERAL, None)], span);
                Token::LParen
            }
            Token::Colon if let Some(Bracket::Curly(name_at)) = bracket => {
                self.note_colon(name_at);
                Token::Comma
            }
            Token::RBrace if matches!(bracket, Some(Bracket::Curly(_))) => {
                self.close();
                Token::RParen
            }
            Token::Char(RANGE_MARK) if let Some(Bracket::Square(at)) = bracket => {
                self.emit((self.tokens.len() == at + 1).then(null), span);
                let call = [Token::make_word(SLICE, None), Token::LParen]
                    .map(|token| TokenWithSpan::new(token, span));
                self.tokens.splice(at + 1..at + 1, call);
                self.open.last_mut().expect("it is in a bracket").0 = Bracket::Slice;
                Token::Comma
            }
            Token::LParen => self.open(Bracket::Round, span).map(|()| token)?,
            Token::LBracket => {
                self.open(Bracket::Square(self.tokens.len()), span).map(|()| token)?
            }
            Token::RParen | Token::RBracket if matches!(bracket, Some(Bracket::Curly(_))) => {
                return Err(Error::new(
                    code::SYNTAX,
                    format!("syntax error: expected }}, found {token}"),
                )
                .at(span.start));
            }
            Token::RParen | Token::RBracket => {
                if bracket == Some(Bracket::Slice) {
                    self.emit(
                        (self.last() == Some(&Token::Comma))
                            .then(null)
                            .into_iter()
                            .chain([Token::RParen]),
                        span,
                    );
                }
                self.close();
                token
            }
            Token::CustomBinaryOperator(operator) if operator == "-=" => {
                self.emit([Token::Minus], span);
                Token::Eq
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
                let is_allow = |last: &mut TokenWithSpan| is_word(&last.token, "allow");
                if self.tokens.pop_if(is_allow).is_some() {
                    return Ok(());
                }
                Token::Word(word)
            }
            Token::Word(ref word) if matches!(word.keyword, Keyword::ANY | Keyword::ALL) => {
                self.unwrap_operator();
                token
            }
            token => token,
        };
        self.count(&token, span)?;
        self.tokens.push(TokenWithSpan::new(token, span));
        Ok(())
    }

    fn open(&mut self, bracket: Bracket, span: Span) -> Result<()> {
        if self.open.len() == NESTING_MAX {
            return Err(Error::new(
                code::TOO_COMPLEX,
                format!("brackets nest more than {NESTING_MAX} deep"),
            )
            .at(span.start));
        }
        self.open.push((bracket, self.chain));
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
            // Each `WITH` query can lie upon the one before.
            Token::LParen if self.ends_with(&["as"]) || self.ends_with(&["materialized"]) => {
                if let Some((_, outer)) = self.open.last_mut() {
                    outer.lasting += 1;
                }
            }
            Token::Word(word) => match word.keyword {
                UNION | INTERSECT | EXCEPT | JOIN => {
                    self.chain.lasting += 1;
                    self.chain.operators = self.chain.lasting;
                }
                // In a batch these begin a statement, with or without a semicolon.
                Keyword::INSERT | Keyword::UPDATE | Keyword::DELETE if self.open.is_empty() => {
                    self.chain = Chain::default()
                }
                WHEN => self.chain.operators = self.chain.lasting,
                NoKeyword if !is_word(token, "contains") => {}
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
        self.depth = self.depth.max(self.chain.operators + self.open.len());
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
