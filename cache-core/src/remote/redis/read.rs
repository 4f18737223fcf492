//! Reading and committing an entry. In a Cluster its tags are in other slots, so they take calls
//! of their own.

use futures_util::future::try_join_all;

use super::Shared;
use super::route::unexpected_reply;
use super::script::{COMMIT, READ, SNAPSHOT_TAG, or_empty};
use crate::key::{Digest, Token};
use crate::remote::{Commit, MAX_WAIT_CHAIN, Next, Outage, OutageKind, Read, Reply, Stored, TagVersions, Want};
use crate::remote::{Effect, Notice};
use crate::time::{Lifetime, Window};
use crate::time::{Millis, TEN_YEARS};
use crate::value::MAX_VALUE_BYTES;

/// Each doubt means that another invalidation or load came in between.
const MOST_DOUBTS: usize = 8;

/// A value's id and its remaining windows.
type Head = (String, Millis, Millis, Millis, Millis, Millis, Millis);
type RawReply = (String, Vec<String>, Option<Head>, Option<Vec<u8>>);

impl Shared {
    pub async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        let entry = self.layout.entry(read.key);
        let mut keys = vec![entry.value(), entry.lock(), entry.outcome(), self.layout.versions(entry.slot)];
        keys.extend(self.tag_keys(read.tags));
        let (lease, keep) = read.request.map_or((0, 0), |request| (request.lease, request.load_limit + request.lease));
        let (want, notice) = match read.want {
            Want::Value(Window::Fresh) => ("refresh", None),
            Want::Value(Window::Due) => ("fresh", None),
            Want::Value(_) => ("stale", None),
            Want::Refresh => ("background", None),
            Want::Replace => ("replace", Some(Notice::Key(read.key.clone(), Effect::Remove).to_text(self.layout.pod))),
        };

        let mut doubted = vec![String::new(); 2];
        for _ in 0..MOST_DOUBTS {
            let snapshot = self.snapshot(read.tags, read.request.is_some(), keep).await?;
            let reply = self.run(&READ, entry.slot, &keys, |command, node| {
                command.arg(&*read.key.name).arg(read.field).arg(want);
                command.arg(or_empty(read.request.map(|request| request.token))).arg(lease).arg(keep);
                command.arg(or_empty(read.waits.then(|| self.layout.wakes(&node.id))));
                command.arg(or_empty(read.ignored)).arg(MAX_VALUE_BYTES + size_of::<u32>());
                command
                    .arg(or_empty(notice.as_ref().map(|_| self.layout.notices(&node.id))))
                    .arg(or_empty(notice.as_ref()));
                command.arg(&doubted).arg(&snapshot);
            });
            let reply: RawReply = reply.await?;
            if reply.0 != "doubt" {
                let reply = parse(reply, read).ok_or_else(unexpected_reply)?;
                if let Next::Refused(reason) = &reply.next {
                    self.refusal(reason.as_str().into()).count();
                }
                return Ok(reply);
            }
            doubted = reply.1;
        }
        Err(OutageKind::Refused.because("the entry's tags keep changing"))
    }

    pub async fn commit(&self, commit: &Commit<'_>) -> Result<bool, Outage> {
        let lifetime = commit.lifetime;
        let current = self.snapshot(commit.tags, false, lifetime.end() + self.deadline.as_millis() as Millis).await?;
        if current.iter().zip(&commit.snapshot.0).any(|((state, _), cited)| state.is_empty() || state != cited) {
            return Ok(false);
        }
        let entry = self.layout.entry(commit.key);
        let mut keys = vec![entry.value(), entry.lock(), self.layout.versions(entry.slot)];
        keys.extend(self.tag_keys(commit.tags));
        self.run(&COMMIT, entry.slot, &keys, |command, _| {
            command.arg(&*commit.key.name).arg(commit.field).arg(commit.token.to_string()).arg(commit.bytes);
            command.arg(&[
                lifetime.born,
                lifetime.refresh,
                lifetime.fresh,
                lifetime.stale,
                lifetime.if_error,
                lifetime.kept,
            ]);
        })
        .await
    }

    fn tag_keys(&self, tags: &[Digest]) -> impl Iterator<Item = String> {
        tags.iter().filter(|_| !self.layout.is_cluster).map(|tag| self.layout.tag(tag).1)
    }

    /// Each tag's state and the age of its last mark. Empty outside a Cluster.
    async fn snapshot(&self, tags: &[Digest], creates: bool, keep: Millis) -> Result<Vec<(String, Millis)>, Outage> {
        if !self.layout.is_cluster {
            return Ok(Vec::new());
        }
        try_join_all(tags.iter().map(|tag| async move {
            let ((slot, key), version) = (self.layout.tag(tag), creates.then(Token::new));
            self.run(&SNAPSHOT_TAG, slot, &[key], |command, _| _ = command.arg(or_empty(version)).arg(keep)).await
        }))
        .await
    }
}

fn parse((next, details, head, bytes): RawReply, read: &Read<'_>) -> Option<Reply> {
    let stored = match head {
        None => None,
        Some((id, born, refresh, fresh, stale, if_error, kept)) => {
            let remaining =
                Lifetime { born, refresh, fresh, stale, if_error, kept }.map(|ms| ms.clamp(-TEN_YEARS, 3 * TEN_YEARS));
            Some(Stored { id: id.parse().ok()?, remaining, bytes: bytes? })
        }
    };
    let next = match (next.as_str(), details.as_slice()) {
        // Anything else would have the caller ask again without end.
        ("serve", []) if Some(stored.as_ref()?.id) != read.ignored => Next::Serve,
        ("vacant", []) if read.request.is_none() => Next::Unleased,
        ("load", _) if read.request.is_some() => Next::Load(TagVersions(details)),
        ("refused", [reason]) => Next::Refused(reason.clone()),
        ("back-off", [pause]) => Next::BackOff(pause.parse().unwrap_or(Millis::MAX).min(crate::time::LONGEST_BACKOFF)),
        ("wait", [holder, remaining, failed_load, wait_chain]) => Next::Wait {
            holder: holder.parse().ok()?,
            remaining: remaining.parse::<Millis>().ok()?.min(TEN_YEARS),
            failed_load: failed_load.parse().ok(),
            wait_chain: wait_chain.split(',').filter_map(|load| load.parse().ok()).take(MAX_WAIT_CHAIN).collect(),
        },
        _ => return None,
    };
    Some(Reply { stored, next })
}
