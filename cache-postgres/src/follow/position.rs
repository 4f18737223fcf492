//! A point in the log: the transactions that had committed, in one run of the server.

use std::fmt;
use std::str::FromStr;

/// Its text is the run's UUID, a space, and a `pg_snapshot`. One that was parsed is safe to put into SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    run: String,
    xmin: u64,
    /// No transaction from this one on had ended.
    xmax: u64,
    /// The earlier ones that had not ended, in order.
    running: Vec<u64>,
}

impl Position {
    /// Whether this sees every transaction that the other sees.
    pub fn covers(&self, other: &Self) -> bool {
        self.run == other.run && self.xmax >= other.xmax && !self.running.iter().any(|id| other.sees(*id))
    }

    /// The first two arguments of `cache.changes`.
    pub fn to_arguments(&self) -> String {
        format!("'{}', '{}'", self.run, self.snapshot())
    }

    fn sees(&self, transaction: u64) -> bool {
        transaction < self.xmax && self.running.binary_search(&transaction).is_err()
    }

    fn snapshot(&self) -> String {
        let running = Vec::from_iter(self.running.iter().map(u64::to_string));
        format!("{}:{}:{}", self.xmin, self.xmax, running.join(","))
    }

    fn parse(text: &str) -> Option<Self> {
        let (run, snapshot) = text.split_once(' ')?;
        let (xmin, rest) = snapshot.split_once(':')?;
        let (xmax, running) = rest.split_once(':')?;
        let running = running.split_terminator(',').map(|id| id.parse().ok()).collect::<Option<_>>()?;
        let position = Self { run: run.to_owned(), xmin: xmin.parse().ok()?, xmax: xmax.parse().ok()?, running };
        position.is_valid().then_some(position)
    }

    /// What PostgreSQL would refuse must not be read again and again from a damaged store.
    fn is_valid(&self) -> bool {
        let is_uuid = self.run.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && self.run.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
        // A transaction's number is never 0 in its lower half.
        let has_bounds = self.xmin <= self.xmax && [self.xmin, self.xmax].iter().all(|id| *id as u32 != 0);
        let is_between = |id| (self.xmin..self.xmax).contains(id);
        is_uuid && has_bounds && self.running.is_sorted() && self.running.iter().all(is_between)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.run, self.snapshot())
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("not a position in the log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "0a1b2c3d-0000-4000-8000-00000000abcd";

    fn at(snapshot: &str) -> Position {
        format!("{RUN} {snapshot}").parse().unwrap()
    }

    #[test]
    fn a_position_covers_only_those_whose_commits_it_has_all_seen() {
        assert!(at("10:20:10,15").covers(&at("10:18:10,12,15")));
        assert!(at("10:20:10,19").covers(&at("10:18:10")));
        assert!(!at("10:20:10,15").covers(&at("10:20:10")));
        assert!(!at("18:18:").covers(&at("19:19:")));
        assert!(!Position { run: "another".into(), ..at("30:30:") }.covers(&at("19:19:")));
    }

    #[test]
    fn only_what_postgresql_would_take_is_parsed() {
        assert_eq!(at("10:20:10,15").to_string(), format!("{RUN} 10:20:10,15"));
        for snapshot in ["", "0:0:", "20:10:", "10:20:15,12", "10:20:20", "10:20:'); DROP TABLE x; --"] {
            assert!(format!("{RUN} {snapshot}").parse::<Position>().is_err(), "{snapshot}");
        }
        assert!("0a1b2c3d-0000-4000-8000-0000000'||'d 10:10:".parse::<Position>().is_err());
    }
}
