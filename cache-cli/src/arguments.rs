//! The commands and their flags.

use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::connection::Connection;
use crate::target::TargetArguments;

const EXIT_STATUS: &str = "Exit status: 0 done, 1 not done, 2 wrong usage, 3 a pod did not confirm or has a problem";

/// Sees and steers the pods that share a cache
#[derive(Parser)]
#[command(name = "cachectl", version, after_help = EXIT_STATUS)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Prints JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to wait for the pods' answers
    #[arg(long, global = true, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    pub timeout: Duration,
    /// Accepts a namespace or a name that no pod knows, as before a deploy
    #[arg(long, global = true)]
    pub force: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lists the live pods, with their release, health and lag
    Pods,
    /// Shows each name's hit ratio, loads, load time and differences, summed over the pods
    Stats {
        /// Shows this name alone, pod by pod
        name: Option<String>,
    },
    /// Lists the statements that depend on a whole table or are not stored, with their share of the loads
    Statements,
    /// Invalidates entries on every pod
    Purge {
        #[command(subcommand)]
        target: TargetArguments,
    },
    /// Ends the lifetime of entries, which are then served stale while they refresh
    Stale {
        #[command(subcommand)]
        target: TargetArguments,
    },
    /// Stops caching, also in pods that start later
    Off(Switched),
    /// Answers every call from the origin, and counts the hits and differences that caching would have
    Shadow(Switched),
    /// Undoes `off` or `shadow`
    On(Switched),
    /// Checks a share of the hits against the origin
    Verify {
        /// Such as 0.01 or 1%. `off` is none, and `default` is what the code says
        share: Share,
        #[command(flatten)]
        switched: Switched,
    },
    /// Prints invalidations as they happen, until Ctrl-C
    Watch {
        /// Tags to show by name. Pods send only a tag's digest
        tags: Vec<String>,
    },
    /// Checks the store and the pods, and says how to fix what is wrong
    Doctor,
}

#[derive(Args)]
pub struct Switched {
    /// A function, layer or `Named`. Without it, the whole cache
    name: Option<String>,
}

impl Switched {
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

/// `None` leaves it to the code.
#[derive(Clone, Copy)]
pub struct Share(pub Option<f64>);

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let share = match (text.as_str(), text.strip_suffix('%')) {
            ("default", _) => return Ok(Self(None)),
            ("off", _) => Ok(0.0),
            (_, Some(percent)) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
            (fraction, None) => fraction.parse(),
        };
        let share = share.ok().filter(|share| (0.0..=1.0).contains(share));
        share.map(|share| Self(Some(share))).ok_or("expected 0 to 1, 0% to 100%, `off` or `default`")
    }
}

fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}
