//! The situations that the seeds must contain between them. A check that never meets one shows nothing.

use std::collections::BTreeSet;

use super::history::{History, Invalidation, Moment};
use super::loads::{InnerCall, Load, Point};
use super::names::{Name, Tag};
use super::scopes::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    /// A write of a late tag, during a load that had not yet named it.
    BeforeNaming(Point, Write),
    /// The same once it had.
    AfterNaming(Point, Write),
    /// The same at any point of a batch.
    InBatch(Point, Write),
    /// The same at any point of a load that failed.
    InFailedLoad(Write),
    LateTagChanged,
    /// A write of an inner entry, between the start of an heir's load and its end.
    InHeir(Inner, Write),
    /// The same, for an entry two levels down.
    TwoLevelsDown(Write),
    /// The same, by whether the heir's call had begun and ended.
    AroundInnerCall {
        had_begun: bool,
        had_ended: bool,
    },
    ErrorOfAnotherCallRead,
    MarkedValueServed {
        is_inherited: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Write {
    Tag,
    Key,
    Name,
    MarkTag,
    MarkKey,
}

/// How a call inside a load was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inner {
    Hit,
    Waited,
    Loaded,
    Failed,
    Local,
}

impl Situation {
    pub fn all() -> BTreeSet<Self> {
        let mut all = BTreeSet::from([
            Self::LateTagChanged,
            Self::AroundInnerCall { had_begun: false, had_ended: false },
            Self::AroundInnerCall { had_begun: true, had_ended: false },
            Self::AroundInnerCall { had_begun: true, had_ended: true },
            Self::ErrorOfAnotherCallRead,
            Self::MarkedValueServed { is_inherited: false },
            Self::MarkedValueServed { is_inherited: true },
        ]);
        for write in [Write::Tag, Write::MarkTag] {
            all.extend([Point::Middle, Point::End, Point::Value].map(|point| Self::BeforeNaming(point, write)));
            all.extend([Point::Start, Point::Middle].map(|point| Self::AfterNaming(point, write)));
            all.extend([Point::End, Point::Value].map(|point| Self::InBatch(point, write)));
            all.insert(Self::InFailedLoad(write));
        }
        for write in [Write::Tag, Write::Key, Write::Name, Write::MarkTag, Write::MarkKey] {
            let inners = [Inner::Hit, Inner::Waited, Inner::Loaded, Inner::Failed, Inner::Local];
            all.extend(inners.map(|inner| Self::InHeir(inner, write)));
            all.insert(Self::TwoLevelsDown(write));
        }
        all
    }

    pub fn all_in(history: &History) -> BTreeSet<Self> {
        let mut found = BTreeSet::new();
        for load in &history.loads {
            let Some(ended) = load.ended else { continue };
            let is_during = |write: &&Invalidation| load.began < write.began && write.ended < ended;
            for invalidation in history.invalidations.iter().filter(is_during) {
                found.extend(of_late_tag(load, invalidation));
                found.extend(of_heir(history, load, invalidation));
            }
        }
        found.extend(of_reads(history));
        if has_changed_late_tag(history) {
            found.insert(Self::LateTagChanged);
        }
        found
    }
}

fn kind_of(invalidation: &Invalidation) -> Option<Write> {
    match invalidation.scope {
        _ if !invalidation.is_confirmed => None,
        Scope::Tag(_) => Some(Write::Tag),
        Scope::Key(..) => Some(Write::Key),
        Scope::Name(_) => Some(Write::Name),
        Scope::MarkTag(_) => Some(Write::MarkTag),
        Scope::MarkKey(..) => Some(Write::MarkKey),
        Scope::Set(..) | Scope::Refresh(..) | Scope::Namespace => None,
    }
}

fn of_late_tag(load: &Load, invalidation: &Invalidation) -> Vec<Situation> {
    let is_of_author = matches!(invalidation.scope, Scope::Tag(Tag::Author(_)) | Scope::MarkTag(Tag::Author(_)));
    let mut found = Vec::new();
    if is_of_author
        && invalidation.scope.covers(load)
        && invalidation.is_newer_than(load)
        && let Some(write) = kind_of(invalidation)
        && let Some((point, named_at)) = load.named
    {
        if invalidation.ended < named_at {
            found.push(Situation::BeforeNaming(point, write));
        } else if named_at < invalidation.began {
            found.push(Situation::AfterNaming(point, write));
        }
        if load.is_in_batch {
            found.push(Situation::InBatch(point, write));
        }
        if load.has_failed {
            found.push(Situation::InFailedLoad(write));
        }
    }
    found
}

fn of_heir(history: &History, heir: &Load, invalidation: &Invalidation) -> Vec<Situation> {
    let mut found = Vec::new();
    let Some(write) = kind_of(invalidation) else { return found };
    let Some(call) = heir.inner.filter(|_| heir.name.inherits()) else { return found };
    let inner = &history.loads[call.load];
    if invalidation.scope.covers(inner) {
        let is_before_write = |moment: Moment| moment < invalidation.began;
        let had_begun = is_before_write(call.began);
        found.push(Situation::AroundInnerCall { had_begun, had_ended: is_before_write(call.ended) });
        if invalidation.is_newer_than(inner) {
            found.push(Situation::InHeir(how_answered(call, inner), write));
        }
    }
    if let Some(innermost) = inner.inner.map(|call| &history.loads[call.load])
        && invalidation.scope.covers(innermost)
        && invalidation.is_newer_than(innermost)
    {
        found.push(Situation::TwoLevelsDown(write));
    }
    found
}

fn how_answered(call: InnerCall, inner: &Load) -> Inner {
    if inner.has_failed {
        Inner::Failed
    } else if inner.name.is_local() {
        Inner::Local
    } else if inner.ended < Some(call.began) {
        Inner::Hit
    } else if call.ran_its_loader {
        Inner::Loaded
    } else {
        Inner::Waited
    }
}

fn of_reads(history: &History) -> Vec<Situation> {
    let marks = Vec::from_iter(history.invalidations.iter().filter(|write| write.scope.is_mark()));
    let mut found = Vec::new();
    for read in &history.reads {
        let loads = history.loads_behind(read);
        if loads[0].has_failed && loads[0].named.is_some() && loads[0].began < read.began {
            found.push(Situation::ErrorOfAnotherCallRead);
        }
        for mark in marks.iter().filter(|mark| mark.is_confirmed && mark.ended < read.began) {
            if let Some(level) = mark.outdated_level(&loads) {
                found.push(Situation::MarkedValueServed { is_inherited: level > 0 && read.name.inherits() });
            }
        }
    }
    found
}

fn has_changed_late_tag(history: &History) -> bool {
    let mut of_one_entry =
        history.loads.iter().filter(|load| (load.name, load.key) == (Name::Late, 0) && load.named.is_some());
    of_one_entry.next().is_some_and(|first| of_one_entry.any(|later| later.tags != first.tags))
}
