//! Random tables, and random queries on them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::columns::{BOOLEAN_BY_OPTION, COLUMNS, Column, IMPOSSIBLE_DATES, Kind, PATTERNS};

const WIDTH: usize = 7;

pub(super) struct Generator {
    pub(super) random: StdRng,
    /// Whether the catalog reads `TINYINT(1)` as a boolean and impossible dates as NULL.
    has_options: bool,
    columns: Vec<&'static Column>,
}

impl Generator {
    pub(super) fn new(mut random: StdRng, has_options: bool) -> Self {
        let mut columns: Vec<_> = (0..WIDTH).map(|_| COLUMNS.choose(&mut random).unwrap()).collect();
        columns.extend(has_options.then_some(&BOOLEAN_BY_OPTION));
        Self { random, has_options, columns }
    }

    pub(super) fn with_columns(random: StdRng, columns: Vec<&'static Column>) -> Self {
        Self { random, has_options: false, columns }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn column(&mut self) -> (String, &'static Column) {
        let index = self.random.random_range(0..self.columns.len());
        (format!("c{index}"), self.columns[index])
    }

    /// A shard may lack a column, or have a narrower one.
    pub(super) fn table(&mut self, name: &str, ids: std::ops::Range<usize>, may_differ: bool) -> String {
        let (mut parts, mut stored) = (vec!["id INT PRIMARY KEY".to_owned()], Vec::new());
        for (index, column) in self.columns.clone().into_iter().enumerate() {
            if may_differ && self.random.random_bool(0.15) {
                continue;
            }
            let declaration = match column.kind {
                Kind::Exact | Kind::Float if may_differ && self.random.random_bool(0.5) => "SMALLINT",
                Kind::Text if may_differ && self.random.random_bool(0.5) => "VARCHAR(3) CHARSET latin1",
                _ => column.declaration,
            };
            let nullable = self.random.random_bool(0.7);
            parts.push(format!("c{index} {declaration} {}", if nullable { "NULL" } else { "NOT NULL" }));
            if self.random.random_bool(0.6) {
                parts
                    .push(format!("KEY (c{index}{})", if matches!(declaration, "TEXT" | "BLOB") { "(1)" } else { "" }));
            }
            stored.push((column, nullable));
        }
        let mut value = |(column, nullable): &(&Column, bool)| match self.random.random_range(0..10) {
            0 if *nullable => "NULL",
            1 if self.has_options && column.kind == Kind::Date => self.pick(IMPOSSIBLE_DATES),
            _ => self.pick(column.values),
        };
        let rows: Vec<_> = ids
            .map(|id| {
                format!("({id}{})", stored.iter().map(|column| format!(", {}", value(column))).collect::<String>())
            })
            .collect();
        format!(
            "CREATE TABLE {name} ({}); INSERT INTO {name} VALUES {}; ANALYZE TABLE {name}",
            parts.join(", "),
            rows.join(", ")
        )
    }

    fn filter(&mut self, depth: usize) -> String {
        match self.random.random_range(0..if depth == 0 { 1 } else { 8 }) {
            4 => format!("({} AND {})", self.filter(depth - 1), self.filter(depth - 1)),
            5 => format!("({} OR {})", self.filter(depth - 1), self.filter(depth - 1)),
            6 => format!("(NOT {})", self.filter(depth - 1)),
            7 => format!("({} IS {})", self.filter(depth - 1), self.pick(&["TRUE", "NOT TRUE", "FALSE", "NOT FALSE"])),
            _ => format!("({})", self.test()),
        }
    }

    fn test(&mut self) -> String {
        let (name, column) = self.column();
        let name = match (self.random.random_range(0..8), column.kind) {
            (0, Kind::Exact | Kind::Float) => {
                format!("CAST({name} AS {})", self.pick(&["DOUBLE", "REAL", "BIGINT", "DECIMAL(30,1)"]))
            }
            (0, Kind::Date) => format!("CAST({name} AS DATE)"),
            _ => name,
        };
        let (not, operator) = (self.pick(&["", "", "NOT "]), self.pick(&["=", "=", "<>", "<", "<=", ">", ">="]));
        let literal = |generator: &mut Self| {
            if generator.random.random_bool(0.02) { "NULL" } else { generator.pick(column.literals) }
        };
        match self.random.random_range(0..14) {
            0 => format!("{name} IS {not}NULL"),
            1 | 2 => format!(
                "{name} {not}IN ({})",
                (0..self.random.random_range(2..7)).map(|_| literal(self)).collect::<Vec<_>>().join(", ")
            ),
            3 => format!("{name} {not}BETWEEN {} AND {}", literal(self), literal(self)),
            4..=6 if column.kind == Kind::Text => format!("{name} {not}LIKE {}", self.pick(PATTERNS)),
            7 => format!("{name} IS {not}DISTINCT FROM {}", literal(self)),
            8 => format!("{} {operator} {name}", literal(self)),
            9 => {
                let alike = (0..self.columns.len())
                    .filter(|index| self.columns[*index].kind == column.kind)
                    .collect::<Vec<_>>();
                format!("{name} {operator} c{}", alike.choose(&mut self.random).unwrap())
            }
            10 if self.random.random_bool(0.4) => format!("id % 3 {operator} 1"),
            _ => format!("{name} {operator} {}", literal(self)),
        }
    }

    fn measure(&mut self) -> String {
        let (name, column) = self.column();
        match self.random.random_range(0..5) {
            0 => "count(*)".to_owned(),
            1 if column.kind == Kind::Exact => format!("sum({name})"),
            // Which of 0 and -0 is the least depends on the order of the rows.
            2 | 3 if column.kind != Kind::Float => format!("{}({name})", self.pick(&["min", "max"])),
            _ => format!("count({name})"),
        }
    }

    /// Each query has one right answer, up to the order of its rows.
    pub(super) fn query(&mut self, table: &str) -> (Shape, String) {
        let optional = if self.random.random_bool(0.4) { format!("WHERE {}", self.filter(0)) } else { String::new() };
        match self.random.random_range(0..10) {
            0 | 1 => {
                let orders = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"];
                let keys: String = (0..self.random.random_range(1..3))
                    .map(|_| format!("{} {}, ", self.column().0, self.pick(&orders)))
                    .collect();
                let (list, limit) = (self.pick(&["id", "*"]), self.random.random_range(1..12));
                (
                    Shape::TopN,
                    format!(
                        "SELECT {list} FROM {table} {optional} ORDER BY {keys}id LIMIT {limit} OFFSET {}",
                        self.pick(&["0", "2"])
                    ),
                )
            }
            2 | 3 => {
                let keys = (0..self.random.random_range(0..3))
                    .map(|_| self.column())
                    .filter(|(_, column)| column.kind != Kind::Float);
                let keys: String = keys.enumerate().map(|(n, (name, _))| format!("{name} AS k{n}, ")).collect();
                let list = format!("{keys}{} AS m0, {} AS m1", self.measure(), self.measure());
                (Shape::Groups, format!("SELECT {list} FROM {table} {optional} GROUP BY ALL"))
            }
            4 => {
                let (key, equals) = (self.column().0, self.pick(&["=", "=", "IS NOT DISTINCT FROM"]));
                let few = format!("(SELECT {key} FROM {table} WHERE id IN (3, 8, 21))");
                (Shape::Join, format!("SELECT b.id FROM {few} a JOIN {table} b ON (a.{key} {equals} b.{key})"))
            }
            _ => (Shape::Filter, format!("SELECT id FROM {table} WHERE {}", self.filter(2))),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    Filter,
    TopN,
    Groups,
    Join,
}
