//! What a pod knows about one entry.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;

use crate::invalidation::{Tag, digest_of};
use crate::local::Mode;

/// Where an entry is and what last happened to it, from [`Named::explain`](crate::Named::explain), a
/// [handle](crate::PlainHandle::explain) or a layer. It prints as a few lines of text.
///
/// It has the text of the entry's tags, so keep it from those who may not see them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The name of its function, layer or `Named`.
    pub name: String,
    /// What the log and the store call its key.
    pub digest: String,
    /// Whether its name is cached in this pod.
    pub mode: Mode,
    /// The value in this pod's memory.
    pub memory: Option<ValueState>,
    /// The value in the store.
    pub store: Option<ValueState>,
    /// Why the store could not be asked.
    pub store_error: Option<String>,
    /// The tags that come from its key.
    pub tags: Vec<String>,
    /// The tables and keys that its queries depend on, such as `rows of public.articles by slug`.
    pub reads: Vec<String>,
    /// The other tags, keys and names that its load added. Only their digests are known, so see
    /// [`has_tag`](Self::has_tag).
    pub(crate) dependencies: Vec<String>,
    /// Who is loading it.
    pub lease: Option<LeaseHolder>,
    /// The last time that this pod's memory could not answer. A pod remembers some thousands of keys.
    pub last_miss: Option<Incident>,
    /// The last time that a load in this pod did not store its value everywhere.
    pub last_unstored: Option<Incident>,
}

/// One copy of a value. Each window's time is what is left until its end, or zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueState {
    /// How long ago it was loaded.
    pub age: Duration,
    /// How much longer it is fresh.
    pub fresh_for: Duration,
    /// How much longer it may be served while it refreshes.
    pub stale_for: Duration,
    /// How much longer it may be served in place of an error.
    pub stale_if_error_for: Duration,
    /// Whether it has been marked as stale.
    pub is_marked: bool,
}

/// The pod that is loading an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseHolder {
    /// Whether it is the pod that was asked.
    pub is_this_pod: bool,
    /// Its [name](crate::CacheBuilder::pod_name), if it has told the fleet.
    pub pod: Option<String>,
    /// When the lease ends unless it is renewed. `None` for a load without the store.
    pub remaining: Option<Duration>,
}

/// A miss, or a value that was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incident {
    /// A word such as `expired`, `evicted` or `overtaken`. The manual lists them.
    pub reason: &'static str,
    /// How long ago it was.
    pub ago: Duration,
}

impl Explanation {
    /// Whether invalidating this tag would reach the entry.
    pub fn has_tag(&self, tag: impl Tag) -> bool {
        let late = format!("tag {}", digest_of(&tag));
        self.tags.iter().any(|early| *early == tag.text()) || self.dependencies.contains(&late)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {} ({})", self.name, self.digest, self.mode)?;
        write_line(f, "memory", self.memory)?;
        match &self.store_error {
            Some(error) => writeln!(f, "store: unknown, since {error}")?,
            None => write_line(f, "store", self.store)?,
        }
        writeln!(f, "tags: {:?}", self.tags)?;
        if !self.reads.is_empty() {
            writeln!(f, "reads: {}", self.reads.join(", "))?;
        }
        if !self.dependencies.is_empty() {
            writeln!(f, "depends on: {}", self.dependencies.join(", "))?;
        }
        write_line(f, "lease", self.lease.as_ref())?;
        write_line(f, "last miss", self.last_miss)?;
        write_line(f, "last not stored", self.last_unstored)
    }
}

fn write_line(f: &mut fmt::Formatter<'_>, label: &str, content: Option<impl fmt::Display>) -> fmt::Result {
    match content {
        Some(content) => writeln!(f, "{label}: {content}"),
        None => writeln!(f, "{label}: none"),
    }
}

impl fmt::Display for ValueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} old, fresh for {}", format_duration(self.age), format_duration(self.fresh_for))?;
        if self.stale_for > self.fresh_for {
            write!(f, ", served for {}", format_duration(self.stale_for))?;
        }
        if self.stale_if_error_for > self.fresh_for {
            write!(f, ", in place of an error for {}", format_duration(self.stale_if_error_for))?;
        }
        if self.is_marked { f.write_str(", marked as stale") } else { Ok(()) }
    }
}

impl fmt::Display for LeaseHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod {
            _ if self.is_this_pod => f.write_str("this pod")?,
            Some(pod) => f.write_str(pod)?,
            None => f.write_str("another pod")?,
        }
        self.remaining.map_or(Ok(()), |remaining| write!(f, ", for {}", format_duration(remaining)))
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} ago", self.reason, format_duration(self.ago))
    }
}
