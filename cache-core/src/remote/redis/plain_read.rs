//! Reads a value with plain commands, which cost Redis a fraction of what `read.lua` does.
//!
//! It answers only the simplest case: a fresh value whose name and tags are exactly as they were when it was stored.
//! Anything else is left to the script, at the cost of one more round trip. So it is tried only for a name whose
//! latest reads were all of that kind.
//!
//! The commands need not be one step. The value is read first and the versions after it, and a version that has
//! been replaced never comes back. So a value that matches them was valid when it was read.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::sync::Semaphore;

use super::lanes::LARGEST_SMALL_VALUE;
use super::layout::Layout;
use super::read::{MAX_STORED_BYTES, within_bounds};
use super::router::Router;
use crate::key::Token;
use crate::remote::{Format, Next, Outage, Read, Reply, Stored, Want};
use crate::time::{Lifetime, Millis, Window};

/// How many reads of a name in a row must have found a fresh value, for each plain read that is under way. So a name
/// has to show many small values before it may ask for many at once. The contract tests need every read to try.
const HITS_PER_READ: usize = if cfg!(test) { 0 } else { 8 };

/// A plain command cannot turn down a large value as the script does. So only this many can be under way when a
/// name shows its first one.
const MAX_READS_AT_ONCE: usize = 64;

/// The fields for marks in the hash of versions, as in `names.lua`.
const NAME_MARKS: &[u8] = b"\xfe";
const NAMESPACE_MARKS: &[u8] = b"\xff";

pub(super) struct PlainReads {
    names: Mutex<HashMap<Arc<str>, Record>>,
    room: Semaphore,
}

/// What this pod has seen of a name's values.
#[derive(Default)]
struct Record {
    hits_in_a_row: usize,
    /// From then on it is always read with the script, which keeps large values on their own connection.
    has_large_values: bool,
}

impl PlainReads {
    pub fn new() -> Self {
        Self { names: Mutex::default(), room: Semaphore::new(MAX_READS_AT_ONCE) }
    }

    /// `None` leaves the read to the script. That also deals with error replies and broken connections.
    pub async fn try_read(&self, router: &Router, read: &Read<'_>) -> Result<Option<Reply>, Outage> {
        let is_simple = matches!(read.want, Want::Value(_)) && read.ignored.is_none() && read.marked.is_none();
        // With shards, the tags are on other servers than the value.
        if !is_simple || router.layout().is_sharded() || !self.expects_hit(&read.key.name) {
            return Ok(None);
        }
        let Ok(_permit) = self.room.try_acquire() else { return Ok(None) };
        let Some(replies) = router.try_pipeline(&commands(router.layout(), read)).await? else { return Ok(None) };
        // A value that is out of date has crossed the connection too.
        self.note_size(&read.key.name, largest_field(&replies));
        Ok(fresh_value(&replies, read).map(|stored| Reply { stored: Some(stored), next: Next::Serve }))
    }

    /// Call it for every read, whichever way it took.
    pub fn note_read(&self, name: &Arc<str>, reply: &Reply) {
        let is_fresh = |stored: &Stored| !stored.is_marked && stored.remaining.at(0) == Window::Fresh;
        let is_hit = reply.next == Next::Serve && reply.stored.as_ref().is_some_and(is_fresh);
        let size = reply.stored.as_ref().map_or(0, |stored| stored.bytes.len());
        let mut names = self.names.lock();
        let record = names.entry(Arc::clone(name)).or_default();
        record.hits_in_a_row = if is_hit { record.hits_in_a_row.saturating_add(1) } else { 0 };
        record.has_large_values |= size > LARGEST_SMALL_VALUE;
    }

    pub fn note_size(&self, name: &Arc<str>, size: usize) {
        if size > LARGEST_SMALL_VALUE {
            self.names.lock().entry(Arc::clone(name)).or_default().has_large_values = true;
        }
    }

    fn expects_hit(&self, name: &str) -> bool {
        let under_way = MAX_READS_AT_ONCE - self.room.available_permits();
        let hits_needed = HITS_PER_READ * (under_way + 1);
        let is_promising = |record: &Record| !record.has_large_values && record.hits_in_a_row >= hits_needed;
        self.names.lock().get(name).is_some_and(is_promising)
    }
}

/// They use no command that the scripts do not, so they need no further right.
fn commands(layout: &Layout, read: &Read<'_>) -> Pipeline {
    let entry = layout.entry(read.key);
    let name = read.key.name.as_bytes();
    let mut commands = Pipeline::with_capacity(3 + read.tags.len());
    commands.cmd("HMGET").arg(entry.value());
    // A field begins with the number of its format.
    let without_format = read.field.get(1..).unwrap_or_default();
    for format in formats(read) {
        for part in ["m:", "d:", "n:"] {
            commands.arg([part, format.number(), without_format].concat());
        }
    }
    commands.cmd("HMGET").arg(layout.versions(entry.slot));
    commands.arg(name).arg([NAME_MARKS, name].concat()).arg(NAMESPACE_MARKS);
    for tag in read.tags {
        commands.cmd("GET").arg(layout.tag(tag).1);
    }
    commands.cmd("TIME");
    commands
}

/// The formats that the value may be in, with the one that counts first.
fn formats(read: &Read<'_>) -> &'static [Format] {
    if read.field.starts_with(Format::Plain.number()) {
        &[Format::WithHeader, Format::Plain]
    } else {
        &[Format::WithHeader]
    }
}

/// The size of the largest field that [`commands`] has read from the value's hash.
fn largest_field(replies: &[Value]) -> usize {
    let fields = replies.first().and_then(Value::as_sequence).unwrap_or_default();
    let size = |field: &Value| if let Value::BulkString(bytes) = field { bytes.len() } else { 0 };
    fields.iter().map(size).max().unwrap_or(0)
}

/// Makes the checks of `read.lua` on the replies to [`commands`].
fn fresh_value(replies: &[Value], read: &Read<'_>) -> Option<Stored> {
    let [value, versions, tags @ .., time] = replies else { return None };
    let (by_format, _) = value.as_sequence()?.as_chunks::<3>();
    let ([metadata, bytes, stored_marks], format) =
        by_format.iter().zip(formats(read)).find(|([metadata, ..], _)| *metadata != Value::Nil)?;
    let metadata = Metadata::parse(text(metadata)?)?;

    let [version, name_marks, namespace_marks] = versions.as_sequence()? else { return None };
    let marks = count_of_marks(name_marks)?.checked_add(count_of_marks(namespace_marks)?)?;
    let is_name_unchanged = text(version)? == metadata.version && marks == count_of_marks(stored_marks)?;
    // A tag's key has its state, and then the time of its last mark.
    let tag_states = tags.iter().map(|tag| Some(text(tag)?.rsplit_once(':')?.0));
    let are_tags_unchanged = tag_states.eq(metadata.tags.split_terminator(',').map(Some));

    let now = milliseconds(time)?;
    let remaining = within_bounds(metadata.deadlines.map(|deadline| deadline.saturating_sub(now)));
    let is_fresh = remaining.refresh > 0 && remaining.fresh > 0;
    let Value::BulkString(bytes) = bytes else { return None };
    let is_usable = is_name_unchanged && are_tags_unchanged && is_fresh && bytes.len() <= MAX_STORED_BYTES;
    is_usable.then(|| Stored { id: metadata.id, remaining, is_marked: false, format: *format, bytes: bytes.clone() })
}

/// What `format_meta` in `value.lua` writes.
struct Metadata<'a> {
    id: Token,
    /// On Redis's clock.
    deadlines: Lifetime,
    version: &'a str,
    tags: &'a str,
}

impl<'a> Metadata<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.splitn(9, ' ');
        let id = words.next().filter(|id| id.len() == 32)?.parse().ok()?;
        let mut deadline = || words.next().filter(|digits| digits.len() <= 14)?.parse::<Millis>().ok();
        let deadlines = Lifetime {
            born: deadline()?,
            refresh: deadline()?,
            fresh: deadline()?,
            stale: deadline()?,
            if_error: deadline()?,
            kept: deadline()?,
        };
        Some(Self { id, deadlines, version: words.next()?, tags: words.next()? })
    }
}

/// The number that a field begins with. A missing field counts none.
fn count_of_marks(field: &Value) -> Option<u64> {
    if *field == Value::Nil {
        return Some(0);
    }
    text(field)?.split(':').next()?.parse().ok()
}

fn milliseconds(time: &Value) -> Option<Millis> {
    let [seconds, microseconds] = time.as_sequence()? else { return None };
    let seconds: Millis = text(seconds)?.parse().ok()?;
    let microseconds: Millis = text(microseconds)?.parse().ok()?;
    seconds.checked_mul(1000)?.checked_add(microseconds / 1000)
}

fn text(value: &Value) -> Option<&str> {
    let Value::BulkString(bytes) = value else { return None };
    str::from_utf8(bytes).ok()
}
