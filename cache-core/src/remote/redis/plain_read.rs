//! Reads a value with plain commands, which cost Redis a fraction of what `read.lua` does.
//!
//! It answers only the simplest case: a fresh value whose name and tags are exactly as they were when it was stored.
//! Anything else is left to the script, at the cost of one more round trip. So it is tried only for a name whose
//! latest reads were all of that kind.
//!
//! The reads that are waiting share one pipeline, one look at the names' versions and one `TIME`.
//!
//! The commands need not be one step. The value is read first and the versions after it, and a version that has
//! been replaced never comes back. So a value that matches them was valid when it was read.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};
use smallvec::SmallVec;
use tokio::sync::Semaphore;

use super::gather::{self, Gathered, Gatherer};
use super::lanes::LARGEST_SMALL_VALUE;
use super::layout::Layout;
use super::read::{MAX_STORED_BYTES, within_bounds};
use super::router::Router;
use crate::key::{Digest, Token};
use crate::remote::{Format, Next, Outage, Read, Reply, Stored, Want};
use crate::time::{Lifetime, Millis, Window};

/// How many reads of a name in a row must have found a fresh value, before it may have one plain read. It takes one more
/// for each that is under way, so a name has to show many small values before it may ask for many at once. The
/// contract tests need every read to try.
const FIRST_HITS: usize = if cfg!(test) { 0 } else { 8 };

/// A plain command cannot turn down a large value as the script does. So only this many can be under way when a
/// name shows its first one.
const MAX_READS_AT_ONCE: usize = 64;

/// The fields for marks in the hash of versions, as in `names.lua`.
const NAME_MARKS: &[u8] = b"\xfe";
const NAMESPACE_MARKS: &[u8] = b"\xff";

pub(super) struct PlainReads {
    names: Mutex<HashMap<Arc<str>, Record>>,
    room: Semaphore,
    gatherer: Gatherer<PlainRead>,
}

/// What this pod has seen of a name's values.
#[derive(Default)]
struct Record {
    hits_in_a_row: usize,
    /// From then on it is always read with the script, which keeps large values on their own connection.
    has_large_values: bool,
}

impl PlainReads {
    pub fn new(gatherer: Gatherer<PlainRead>) -> Self {
        Self { names: Mutex::default(), room: Semaphore::new(MAX_READS_AT_ONCE), gatherer }
    }

    /// `None` leaves the read to the script. That also deals with error replies and broken connections.
    pub async fn try_read(&self, layout: &Layout, read: &Read<'_>) -> Result<Option<Reply>, Outage> {
        let is_simple = matches!(read.want, Want::Value(_)) && read.ignored.is_none() && read.marked.is_none();
        // With shards, the tags are on other servers than the value.
        if !is_simple || layout.is_sharded() || !self.expects_hit(&read.key.name) {
            return Ok(None);
        }
        let Ok(_permit) = self.room.try_acquire() else { return Ok(None) };
        let Found { value, largest_field } = self.gatherer.call(PlainRead::new(layout, read)).await?;
        // A value that is out of date has crossed the connection too.
        self.note_size(&read.key.name, largest_field);
        Ok(value.map(|stored| Reply { stored: Some(stored), next: Next::Serve }))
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
        let hits_needed = FIRST_HITS + under_way;
        let is_promising = |record: &Record| !record.has_large_values && record.hits_in_a_row >= hits_needed;
        self.names.lock().get(name).is_some_and(is_promising)
    }
}

pub(super) struct PlainRead {
    name: Arc<str>,
    tags: SmallVec<[Digest; 1]>,
    /// Those that the value may be in, with the one that counts first.
    formats: &'static [Format],
    /// Reads the three fields of each format.
    command: Cmd,
}

pub(super) struct Found {
    value: Option<Stored>,
    largest_field: usize,
}

impl PlainRead {
    fn new(layout: &Layout, read: &Read<'_>) -> Self {
        let may_be_plain = read.field.starts_with(Format::Plain.number());
        let formats: &[_] = if may_be_plain { &[Format::WithHeader, Format::Plain] } else { &[Format::WithHeader] };
        let mut command = Cmd::with_capacity(8, 160 + 6 * read.field.len());
        command.arg("HMGET").arg(layout.entry(read.key).value());
        // A field begins with the number of its format.
        let mut field = String::from("?:") + read.field;
        for format in formats {
            field.replace_range(2..3, format.number());
            for part in ["m", "d", "n"] {
                field.replace_range(..1, part);
                command.arg(&field);
            }
        }
        Self { name: Arc::clone(&read.key.name), tags: read.tags.into(), formats, command }
    }

    /// Makes the checks of `read.lua` on the reply to its command.
    fn fresh_value(&self, fields: &mut [Value], present: &Present<'_>) -> Option<Stored> {
        let mut by_format = fields.as_chunks_mut::<3>().0.iter_mut().zip(self.formats);
        let ([metadata, bytes, stored_marks], format) =
            by_format.find(|([metadata, ..], _)| *metadata != Value::Nil)?;
        let metadata = Metadata::parse(text(metadata)?)?;

        let is_name_unchanged = present.name(&self.name)? == (metadata.version, count_of_marks(stored_marks)?);
        let tag_states = self.tags.iter().map(|tag| present.tag(tag));
        let are_tags_unchanged = tag_states.eq(metadata.tags.split_terminator(',').map(Some));

        let remaining = within_bounds(metadata.deadlines.map(|deadline| deadline.saturating_sub(present.now)));
        let is_fresh = remaining.refresh > 0 && remaining.fresh > 0;
        let Value::BulkString(bytes) = std::mem::take(bytes) else { return None };
        let is_usable = is_name_unchanged && are_tags_unchanged && is_fresh && bytes.len() <= MAX_STORED_BYTES;
        is_usable.then_some(Stored { id: metadata.id, remaining, is_marked: false, format: *format, bytes })
    }
}

impl Gathered for PlainRead {
    type Answer = Found;

    /// It uses no command that the scripts do not, so it needs no further right.
    async fn send(router: &Router, mut group: Vec<(Self, gather::Reply<Found>)>) {
        let names = distinct(group.iter().map(|(read, _)| Arc::clone(&read.name)));
        let tags = distinct(group.iter().flat_map(|(read, _)| read.tags.iter().copied()));
        let mut commands = Pipeline::with_capacity(group.len() + tags.len() + 2);
        for (read, _) in &mut group {
            commands.add_command(std::mem::take(&mut read.command));
        }
        commands.cmd("HMGET").arg(router.layout().versions(0)).arg(NAMESPACE_MARKS);
        for name in &names {
            commands.arg(&**name).arg([NAME_MARKS, name.as_bytes()].concat());
        }
        for tag in &tags {
            commands.cmd("GET").arg(router.layout().tag(tag).1);
        }
        commands.cmd("TIME");

        let mut replies = match router.try_pipeline(&commands).await {
            Ok(replies) => replies.unwrap_or_default(),
            Err(outage) => return group.into_iter().for_each(|(_, reply)| _ = reply.send(Err(outage.clone()))),
        };
        replies.resize(commands.len(), Value::Nil);
        let (values, others) = replies.split_at_mut(group.len());
        let present = Present::from_replies(&names, &tags, others);
        for ((read, reply), value) in group.into_iter().zip(values) {
            let fields = if let Value::Array(fields) = value { &mut fields[..] } else { &mut [] };
            let size = |field: &Value| if let Value::BulkString(bytes) = field { bytes.len() } else { 0 };
            let largest_field = fields.iter().map(size).max().unwrap_or(0);
            let value = present.as_ref().and_then(|present| read.fresh_value(fields, present));
            _ = reply.send(Ok(Found { value, largest_field }));
        }
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}

/// The versions and the time, as they were just after a group's values were read. Names and tags are sorted.
struct Present<'a> {
    names: &'a [Arc<str>],
    /// Each name's version and marks.
    of_names: &'a [[Value; 2]],
    namespace_marks: u64,
    tags: &'a [Digest],
    of_tags: &'a [Value],
    now: Millis,
}

impl<'a> Present<'a> {
    fn from_replies(names: &'a [Arc<str>], tags: &'a [Digest], replies: &'a [Value]) -> Option<Self> {
        let [versions, of_tags @ .., time] = replies else { return None };
        let (namespace_marks, of_names) = versions.as_sequence()?.split_first()?;
        let (namespace_marks, now) = (count_of_marks(namespace_marks)?, milliseconds(time)?);
        Some(Self { names, of_names: of_names.as_chunks().0, namespace_marks, tags, of_tags, now })
    }

    /// Its version, and how often it has been marked.
    fn name(&self, name: &Arc<str>) -> Option<(&str, u64)> {
        let [version, marks] = self.of_names.get(self.names.binary_search(name).ok()?)?;
        Some((text(version)?, count_of_marks(marks)?.checked_add(self.namespace_marks)?))
    }

    /// A tag's key has its state, and then the time of its last mark.
    fn tag(&self, tag: &Digest) -> Option<&str> {
        Some(text(self.of_tags.get(self.tags.binary_search(tag).ok()?)?)?.rsplit_once(':')?.0)
    }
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
