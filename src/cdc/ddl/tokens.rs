//! MySQL's tokens, and a cursor over them.

use std::iter::Peekable;
use std::str::Chars;

use super::NotUnderstood;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
const PAD_CHAR_TO_FULL_LENGTH: u64 = 1 << 31;

/// The settings of the session that ran a statement.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::cdc) struct Dialect {
    pub(in crate::cdc) sql_mode: u64,
    /// Whether a `TIMESTAMP` column may be `NOT NULL` unless it is declared `NULL`.
    pub(in crate::cdc) has_implicit_timestamp_defaults: bool,
}

impl Dialect {
    /// Keeps the modes that affect tokenizing, from a list such as `ANSI_QUOTES,STRICT_ALL_TABLES`.
    pub(in crate::cdc) fn from_sql_mode_names(names: &str) -> Self {
        let get_flag = |name| match name {
            "ANSI_QUOTES" => ANSI_QUOTES,
            "NO_BACKSLASH_ESCAPES" => NO_BACKSLASH_ESCAPES,
            _ => 0,
        };
        Self { sql_mode: names.split(',').map(get_flag).sum(), ..Self::default() }
    }

    pub(super) fn real_is_float(self) -> bool {
        self.sql_mode & 1 != 0
    }

    /// Whether a value that does not fit its new column is an error.
    pub(in crate::cdc) fn is_strict(self) -> bool {
        self.sql_mode & (3 << 21) != 0
    }

    pub(in crate::cdc) fn pads_char_values(self) -> bool {
        self.sql_mode & PAD_CHAR_TO_FULL_LENGTH != 0
    }

    fn has_ansi_quotes(self) -> bool {
        self.sql_mode & ANSI_QUOTES != 0
    }

    fn has_backslash_escapes(self) -> bool {
        self.sql_mode & NO_BACKSLASH_ESCAPES == 0
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// A keyword, a name or a number.
    Word(String),
    Quoted(String),
    Text(String),
    Symbol(char),
}

/// The inside of a versioned comment counts: the server has disarmed those that it did not run.
pub(super) fn tokenize(sql: &str, dialect: Dialect) -> Vec<Token> {
    let (mut rest, mut tokens, mut in_versioned) = (sql.chars().peekable(), Vec::new(), false);
    let is_word = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    while let Some(first) = rest.next() {
        let mut ahead = rest.clone();
        match (first, ahead.next(), ahead.next()) {
            (space, ..) if space.is_ascii_whitespace() => {}
            ('#', ..) | ('-', Some('-'), None | Some('\0'..=' ')) => drop(rest.find(|c| *c == '\n')),
            ('/', Some('*'), Some('!')) => {
                (rest, in_versioned) = (ahead, true);
                while rest.next_if(char::is_ascii_digit).is_some() {}
            }
            ('/', Some('*'), _) => {
                rest.next();
                while rest.find(|c| *c == '*').is_some() && rest.next_if_eq(&'/').is_none() {}
            }
            ('*', Some('/'), _) if in_versioned => (_, in_versioned) = (rest.next(), false),
            ('`', ..) => tokens.push(Token::Quoted(quoted(&mut rest, first, false))),
            ('"', ..) if dialect.has_ansi_quotes() => tokens.push(Token::Quoted(quoted(&mut rest, first, false))),
            ('"' | '\'', ..) => tokens.push(Token::Text(quoted(&mut rest, first, dialect.has_backslash_escapes()))),
            _ if is_word(&first) => tokens
                .push(Token::Word([first].into_iter().chain(std::iter::from_fn(|| rest.next_if(is_word))).collect())),
            _ => tokens.push(Token::Symbol(first)),
        }
    }
    tokens
}

fn quoted(rest: &mut Peekable<Chars<'_>>, quote: char, has_escapes: bool) -> String {
    let mut text = String::new();
    while let Some(next) = rest.next() {
        match next {
            _ if next == quote && rest.next_if_eq(&quote).is_none() => break,
            '\\' if has_escapes => match rest.next().unwrap_or('\\') {
                '0' => text.push('\0'),
                'b' => text.push('\u{8}'),
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'Z' => text.push('\u{1a}'),
                wildcard @ ('%' | '_') => text.extend(['\\', wildcard]),
                other => text.push(other),
            },
            _ => text.push(next),
        }
    }
    text
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a [Token],
    pub(super) dialect: Dialect,
}

impl<'a> Cursor<'a> {
    /// Takes these keywords if all of them come next.
    pub(super) fn words(&mut self, keywords: &str) -> bool {
        let mut ahead = self.rest.iter();
        let is_next = keywords
            .split(' ')
            .all(|keyword| matches!(ahead.next(), Some(Token::Word(word)) if word.eq_ignore_ascii_case(keyword)));
        self.rest = if is_next { ahead.as_slice() } else { self.rest };
        is_next
    }

    /// Takes the first of these phrases that comes next. They are separated by `|`.
    pub(super) fn any<'p>(&mut self, phrases: &'p str) -> Option<&'p str> {
        phrases.split('|').find(|phrase| self.words(phrase))
    }

    pub(super) fn sees(mut self, phrases: &str) -> bool {
        self.any(phrases).is_some()
    }

    pub(super) fn symbol(&mut self, symbol: char) -> bool {
        let is_next = self.rest.first() == Some(&Token::Symbol(symbol));
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    pub(super) fn name(&mut self) -> Result<String, NotUnderstood> {
        match self.rest.first() {
            Some(Token::Word(name) | Token::Quoted(name) | Token::Text(name)) => {
                self.rest = &self.rest[1..];
                Ok(name.clone())
            }
            _ => Err(self.here()),
        }
    }

    /// Takes what is in parentheses, if they come next.
    pub(super) fn group(&mut self) -> Option<Self> {
        let mut depth = 0_usize;
        let is_end = |token: &Token| {
            depth = if *token == Token::Symbol('(') {
                depth + 1
            } else {
                depth - usize::from(*token == Token::Symbol(')'))
            };
            depth == 0
        };
        let end = (self.rest.first() == Some(&Token::Symbol('('))).then(|| self.rest.iter().position(is_end))??;
        let inside = Self { rest: &self.rest[1..end], ..*self };
        self.rest = &self.rest[end + 1..];
        Some(inside)
    }

    /// Takes one token or one group. Returns whether there was any.
    pub(super) fn skip(&mut self) -> bool {
        self.group().is_some() || self.rest.split_off_first().is_some()
    }

    /// The parts between the commas that are outside parentheses.
    pub(super) fn items(mut self) -> Vec<Self> {
        let (mut items, mut start) = (Vec::new(), self.rest);
        loop {
            let before = self.rest.len();
            let is_comma = self.symbol(',');
            if is_comma || !self.skip() {
                items.push(Self { rest: &start[..start.len() - before], ..self });
                start = self.rest;
                if !is_comma {
                    return items;
                }
            }
        }
    }

    /// Moves past the first of these phrases that is outside parentheses.
    pub(super) fn find<'p>(&mut self, phrases: &'p str) -> Option<&'p str> {
        loop {
            match self.any(phrases) {
                None if self.skip() => {}
                found => return found,
            }
        }
    }

    pub(super) fn here(&self) -> NotUnderstood {
        let word = |token: &Token| match token {
            Token::Word(text) | Token::Quoted(text) => text.clone(),
            Token::Text(_) => "'...'".to_owned(),
            Token::Symbol(symbol) => symbol.to_string(),
        };
        self.rest.iter().take(4).map(word).collect::<Vec<_>>().join(" ")
    }
}
