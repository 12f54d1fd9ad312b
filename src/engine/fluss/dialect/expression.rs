//! Parses the Flink SQL expression of a computed column or a watermark.
//!
//! It checks the syntax and finds the columns that are named. It does not know functions, since
//! users have their own, and so it knows the type only of the simplest expressions.

use super::{flink_words, types};
use crate::{
    schema::TypeKind,
    sql::{Cursor, Parsed, SqlError, Syntax, Token},
};

/// The parser is recursive, so an expression without a limit on its depth could overflow the stack.
const MAX_DEPTH: usize = 64;

const INTERVAL_UNITS: [&str; 16] = [
    "YEAR", "YEARS", "QUARTER", "QUARTERS", "MONTH", "MONTHS", "WEEK", "WEEKS", "DAY", "DAYS",
    "HOUR", "HOURS", "MINUTE", "MINUTES", "SECOND", "SECONDS",
];
const TESTS: [&str; 9] = [
    "NULL",
    "TRUE",
    "FALSE",
    "UNKNOWN",
    "JSON VALUE",
    "JSON SCALAR",
    "JSON ARRAY",
    "JSON OBJECT",
    "JSON",
];
/// What can stand between the arguments of a function such as SUBSTRING, in place of a comma.
const SEPARATORS: [&str; 5] = ["FROM", "FOR", "IN", "PLACING", "VALUE"];
/// The options of the JSON functions, which follow their arguments.
const JSON_OPTIONS: [&str; 18] = [
    "ON",
    "NULL",
    "ABSENT",
    "EMPTY",
    "ERROR",
    "TRUE",
    "FALSE",
    "UNKNOWN",
    "WITH",
    "WITHOUT",
    "CONDITIONAL",
    "UNCONDITIONAL",
    "ARRAY",
    "OBJECT",
    "WRAPPER",
    "FORMAT",
    "JSON",
    "TYPE",
];

/// What is known of an expression's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Typed(TypeKind),
    /// It has the type of this column.
    Like(String),
    ProcessingTime,
    Interval,
    /// It is a number, or Flink refuses it.
    Number,
    Unknown,
}

#[derive(Debug)]
pub struct Expression {
    pub columns: Vec<String>,
    pub value: Value,
}

pub fn parse(text: &str) -> Result<Expression, String> {
    Cursor::new(text, Syntax::Flink, "expression").whole(|sql| {
        let mut parser = Parser { sql, columns: Vec::new(), depth: 0 };
        let value = parser.expression()?;
        Ok(Expression { columns: parser.columns, value })
    })
}

/// Reads the expression that comes next in a statement, and returns it on one line.
pub fn read(sql: &mut Cursor<'_>) -> Parsed<String> {
    let start = *sql;
    Parser { sql, columns: Vec::new(), depth: 0 }.expression()?;
    Ok(start.text_until(sql))
}

/// Whether two expressions differ only as Flink respells one when it stores it: in spaces,
/// backticks, and the letter case of keywords and functions.
pub fn is_same(a: &str, b: &str) -> bool {
    fn plain(text: &str) -> Vec<String> {
        let mut sql = Cursor::new(text, Syntax::Flink, "expression");
        let mut tokens = Vec::new();
        loop {
            let token = sql.take();
            let is_call = sql.peek() == Token::Symbol('(');
            tokens.push(match token {
                Token::End => return tokens,
                Token::Word(name) | Token::Quoted('`', name) if is_call => name.to_uppercase(),
                Token::Word(word) if flink_words::is_reserved(word) => word.to_uppercase(),
                Token::Word(word) if flink_words::is_value(word) => word.to_uppercase(),
                Token::Word(name) | Token::Quoted('`', name) => format!("`{name}`"),
                other => format!("{other:?}"),
            });
        }
    }
    a == b || plain(a) == plain(b)
}

struct Parser<'p, 'a> {
    sql: &'p mut Cursor<'a>,
    columns: Vec<String>,
    depth: usize,
}

impl Parser<'_, '_> {
    /// Reads operands and the operators between them. Precedence does not matter to what is found.
    fn expression(&mut self) -> Parsed<Value> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let problem = format!("the expression is nested more than {MAX_DEPTH} deep");
            return Err(self.sql.error(problem));
        }
        let mut value = self.operand()?;
        loop {
            if self.sql.symbol('+') || self.sql.symbol('-') {
                value = match (value, self.operand()?) {
                    (Value::ProcessingTime, _) => Value::Unknown,
                    (value, Value::Interval) => value,
                    (Value::Like(_), Value::Number) => Value::Number,
                    _ => Value::Unknown,
                };
            } else if self.rest_of_operation()? {
                value = Value::Unknown;
            } else {
                self.depth -= 1;
                return Ok(value);
            }
        }
    }

    /// Reads any other operator and what follows it. Returns whether there was one.
    fn rest_of_operation(&mut self) -> Parsed<bool> {
        const WORDS: [&str; 18] = [
            "AND",
            "OR",
            "LIKE",
            "NOT LIKE",
            "SIMILAR TO",
            "NOT SIMILAR TO",
            "ESCAPE",
            "OVERLAPS",
            "BETWEEN SYMMETRIC",
            "BETWEEN ASYMMETRIC",
            "BETWEEN",
            "NOT BETWEEN SYMMETRIC",
            "NOT BETWEEN ASYMMETRIC",
            "NOT BETWEEN",
            "IS DISTINCT FROM",
            "IS NOT DISTINCT FROM",
            "NOT IN",
            "IN",
        ];
        if self.sql.one_of(&WORDS).is_some() || self.operator_symbol() {
            self.operand()?;
        } else if self.sql.one_of(&["IS NOT", "IS"]).is_some() {
            self.sql.one_of(&TESTS).ok_or_else(|| self.sql.expected("NULL, TRUE or FALSE"))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn operator_symbol(&mut self) -> bool {
        let mut ahead = *self.sql;
        let Token::Symbol(first) = ahead.take() else { return false };
        let second = if ahead.is_joined() { ahead.peek() } else { Token::End };
        match (first, second) {
            ('<', Token::Symbol('=' | '>')) | ('>', Token::Symbol('=')) => _ = ahead.take(),
            ('|', Token::Symbol('|')) => _ = ahead.take(),
            ('*' | '/' | '%' | '=' | '<' | '>', _) => {}
            _ => return false,
        }
        *self.sql = ahead;
        true
    }

    fn operand(&mut self) -> Parsed<Value> {
        let mut is_plain = true;
        while self.sql.symbol('-') || self.sql.symbol('+') || self.sql.keywords("NOT") {
            is_plain = false;
        }
        let value = self.term()?;
        loop {
            if self.sql.symbol('[') {
                self.expression()?;
                self.sql.expect(']')?;
            } else if self.sql.symbol('.') {
                self.sql.name("a field's name")?;
            } else {
                return Ok(if is_plain { value } else { Value::Unknown });
            }
            is_plain = false;
        }
    }

    fn term(&mut self) -> Parsed<Value> {
        let mut ahead = *self.sql;
        let first = ahead.take();
        let has_string = matches!(ahead.peek(), Token::Quoted('\'', _));
        match first {
            Token::Number(_) => {
                *self.sql = ahead;
                return Ok(Value::Number);
            }
            Token::Quoted('\'', _) => {
                *self.sql = ahead;
                return Ok(Value::Typed(TypeKind::String));
            }
            Token::Quoted('"', _) => {
                return Err(self.sql.error("Flink has no double quotes; use ' for text, or `"));
            }
            Token::Symbol('(') => return self.items('(', ')'),
            Token::Word(_) if self.sql.keywords("CASE") => return self.case(),
            Token::Word(_) if self.sql.keywords("INTERVAL") => return self.interval(),
            Token::Word(_) if has_string && is_literal_prefix(*self.sql) => _ = ahead.take(),
            Token::Word(_) if ahead.peek() == Token::Symbol('[') && is_collection(*self.sql) => {
                *self.sql = ahead;
                return self.items('[', ']').map(|_| Value::Unknown);
            }
            Token::Word(word)
                if flink_words::is_value(word) && ahead.peek() != Token::Symbol('(') => {}
            _ => return self.column_or_call(),
        }
        *self.sql = ahead;
        Ok(Value::Unknown)
    }

    /// Reads expressions between brackets. One that stands alone keeps its value.
    fn items(&mut self, opening: char, closing: char) -> Parsed<Value> {
        self.sql.expect(opening)?;
        let mut value = self.expression()?;
        while self.sql.symbol(',') {
            self.expression()?;
            value = Value::Unknown;
        }
        self.sql.expect(closing).map(|()| value)
    }

    fn case(&mut self) -> Parsed<Value> {
        if !self.sql.sees("WHEN") {
            self.expression()?;
        }
        self.sql.require("WHEN")?;
        loop {
            self.expression()?;
            if self.sql.symbol(',') {
                continue;
            }
            self.sql.require("THEN")?;
            self.expression()?;
            if !self.sql.keywords("WHEN") {
                break;
            }
        }
        if self.sql.keywords("ELSE") {
            self.expression()?;
        }
        self.sql.require("END").map(|()| Value::Unknown)
    }

    fn interval(&mut self) -> Parsed<Value> {
        _ = self.sql.symbol('-') || self.sql.symbol('+');
        let start = self.sql.offset();
        if matches!(self.sql.peek(), Token::Number(_)) {
            self.sql.take();
            return self.interval_unit().map(|_| Value::Interval);
        }
        let count = self.sql.string("a count in quotes, as in INTERVAL '5' SECOND,")?;
        let unit = self.interval_unit()?;
        if self.sql.keywords("TO") {
            self.interval_unit()?;
            return Ok(Value::Interval);
        }
        // The leading field has two digits, unless its unit says more.
        let whole = count.trim_start_matches(['-', '+']).split('.').next().unwrap_or_default();
        let digits = whole.parse::<u32>().map(|whole| whole.to_string().len());
        match digits {
            Ok(_) if count.contains('.') && !unit.0.starts_with("SECOND") => {
                Err(SqlError::new(start, "only a count of seconds can have a fraction"))
            }
            Ok(digits) if digits <= unit.1 => Ok(Value::Interval),
            Ok(digits) => Err(SqlError::new(
                start,
                format!("a count of {digits} digits needs the unit {}({digits})", unit.0),
            )),
            Err(_) => Err(SqlError::new(start, format!("{count:?} is not a count of {}", unit.0))),
        }
    }

    /// Returns the unit, and the most digits that its count may have.
    fn interval_unit(&mut self) -> Parsed<(&'static str, usize)> {
        let unit = self.sql.one_of(&INTERVAL_UNITS);
        let unit = unit.ok_or_else(|| self.sql.expected("a unit such as SECOND"))?;
        if !self.sql.symbol('(') {
            return Ok((unit, 2));
        }
        let digits = self.sql.separated(|sql| sql.number("precision", 0..=10))?;
        self.sql.expect(')').map(|()| (unit, digits.first().map_or(2, |first| *first as usize)))
    }

    fn column_or_call(&mut self) -> Parsed<Value> {
        let start = *self.sql;
        let name = self.sql.name("a value")?;
        // A user's function may be named with its catalog and database.
        let mut ahead = *self.sql;
        while ahead.symbol('.') && ahead.name("a name").is_ok() {}
        if ahead.symbol('(') {
            *self.sql = ahead;
            let value = self.arguments(&name.to_uppercase())?;
            return self.sql.expect(')').map(|()| value);
        }
        if matches!(start.peek(), Token::Word(word) if flink_words::is_reserved(word)) {
            let hint = format!("{name} is a keyword, so a column of that name needs backticks");
            return Err(start.error(format!("{}; {hint}", start.expected("a value").problem)));
        }
        self.columns.push(name.clone());
        Ok(Value::Like(name))
    }

    fn arguments(&mut self, function: &str) -> Parsed<Value> {
        match function {
            "AVG" | "COUNT" | "MAX" | "MIN" | "SUM" => {
                return Err(self
                    .sql
                    .error(format!("{function} is for many rows, and this sees only one")));
            }
            "CAST" | "TRY_CAST" => {
                self.expression()?;
                self.sql.require("AS")?;
                return self.type_name();
            }
            "EXTRACT" | "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
                self.sql.word("a unit of time")?;
                if !self.sql.keywords("FROM") {
                    self.sql.expect(',')?;
                }
            }
            "TRIM" => {
                self.sql.one_of(&["BOTH", "LEADING", "TRAILING"]);
                self.sql.keywords("FROM");
            }
            _ => {}
        }
        let is_json = function.starts_with("JSON_");
        let mut has_more = self.sql.peek() != Token::Symbol(')');
        while has_more && !(is_json && (self.sql.sees("NULL ON") || self.sql.sees("ABSENT ON"))) {
            self.argument(function)?;
            has_more = self.sql.symbol(',') || self.sql.one_of(&SEPARATORS).is_some();
        }
        if is_json {
            self.json_options()?;
        } else if self.sql.keywords("TO") {
            self.sql.word("a unit of time")?;
        }
        Ok(match function {
            "PROCTIME" => Value::ProcessingTime,
            "CONCAT" | "DATE_FORMAT" | "FROM_UNIXTIME" | "CONVERT_TZ" => {
                Value::Typed(TypeKind::String)
            }
            "UNIX_TIMESTAMP" => Value::Typed(TypeKind::BigInt),
            "TO_DATE" => Value::Typed(TypeKind::Date),
            _ => Value::Unknown,
        })
    }

    fn argument(&mut self, function: &str) -> Parsed<()> {
        if function == "JSON_OBJECT" {
            self.sql.keywords("KEY");
        }
        // A user's function may take its arguments by name, as in `f(count => 3)`.
        let mut ahead = *self.sql;
        if ahead.name("a name").is_ok() && ahead.symbol('=') && ahead.symbol('>') {
            *self.sql = ahead;
        }
        self.expression()?;
        if function == "JSON_OBJECT" && self.sql.symbol(':') {
            self.expression()?;
        }
        Ok(())
    }

    fn json_options(&mut self) -> Parsed<()> {
        loop {
            if self.sql.keywords("RETURNING") {
                self.type_name()?;
            } else if self.sql.keywords("DEFAULT") {
                self.expression()?;
            } else if self.sql.one_of(&JSON_OPTIONS).is_none() {
                return Ok(());
            }
        }
    }

    /// Reads the type of a cast. Flink has types that Fluss cannot store, and those are passed over.
    fn type_name(&mut self) -> Parsed<Value> {
        let mut ahead = *self.sql;
        let read = types::read(&mut ahead);
        if let Ok(data_type) = &read
            && !ahead.sees("MULTISET")
        {
            *self.sql = ahead;
            return Ok(Value::Typed(data_type.kind.clone()));
        }
        let flinks =
            ["VARCHAR", "VARBINARY", "REAL", "MULTISET", "ARRAY", "MAP", "ROW", "INTERVAL"];
        if let Err(error) = read
            && !flinks.iter().any(|name| self.sql.sees(name))
        {
            return Err(SqlError { problem: error.problem.replacen("Fluss", "Flink", 1), ..error });
        }
        let value =
            if self.sql.sees("VARCHAR") { Value::Typed(TypeKind::String) } else { Value::Unknown };
        let mut depth = 0_usize;
        loop {
            match self.sql.peek() {
                Token::Symbol(')') | Token::Symbol(';') | Token::End if depth == 0 => {
                    return Ok(value);
                }
                Token::End | Token::Symbol(';') => return Err(self.sql.expected("')'")),
                Token::Word(_) if depth == 0 && self.sql.sees("DEFAULT") => return Ok(value),
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth -= 1,
                _ => {}
            }
            self.sql.take();
        }
    }
}

fn is_literal_prefix(mut sql: Cursor<'_>) -> bool {
    sql.one_of(&["DATE", "TIME", "TIMESTAMP", "X", "N", "_UTF16"]).is_some()
}

fn is_collection(mut sql: Cursor<'_>) -> bool {
    sql.one_of(&["ARRAY", "MAP", "MULTISET"]).is_some()
}
