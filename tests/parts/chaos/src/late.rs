//! How much of a run put late and inherited tags to the test.

use std::fmt;

use anyhow::ensure;

use crate::entries::{Name, Scope, Value};
use crate::event::{Event, Moment, Span};
use crate::fleet::Life;

/// Each count of invalidations is of confirmed ones that ended during a load which they cover.
#[derive(Default)]
pub struct LateCounts {
    late_reads: usize,
    inherited_reads: usize,
    before_naming: usize,
    after_naming: usize,
    of_inherited_tag: usize,
    of_inherited_key: usize,
    of_inherited_name: usize,
}

struct Load<'a> {
    value: &'a Value,
    span: Span,
    named_at: Option<Moment>,
}

impl LateCounts {
    pub fn new(lives: &[Life]) -> Self {
        let mut counts = Self::default();
        let mut loads = Vec::new();
        let events = || lives.iter().flat_map(|life| &life.events);
        for event in events() {
            match event {
                Event::Read { name, value: Some(_), .. } => counts.count_read(*name),
                Event::Load { value, span, named_at } => loads.push(Load { value, span: *span, named_at: *named_at }),
                _ => {}
            }
        }
        loads.sort_by_key(|load| load.span.began);
        let longest = loads.iter().map(|load| load.span.ended - load.span.began).max().unwrap_or_default();
        for event in events() {
            let Event::Invalidation { scope, span, is_confirmed: true, .. } = event else { continue };
            // In a Cluster a name takes longer to invalidate than a load runs, and its notice is the last step.
            let at = span.ended;
            let first = loads.partition_point(|load| load.span.began + longest < at);
            let begun = loads[first..].iter().take_while(|load| load.span.began < at);
            counts.count_invalidation(*scope, at, &Vec::from_iter(begun.filter(|load| at < load.span.ended)));
        }
        counts
    }

    fn count_read(&mut self, name: Name) {
        self.late_reads += usize::from(name.has_late_tag());
        self.inherited_reads += usize::from(name.inherits());
    }

    fn count_invalidation(&mut self, scope: Scope, at: Moment, running: &[&Load<'_>]) {
        if matches!(scope, Scope::AuthorTag(_)) {
            let covered = || running.iter().filter(|load| scope.covers(&load.value[0]));
            self.before_naming += usize::from(covered().any(|load| Some(at) < load.named_at));
            self.after_naming += usize::from(covered().any(|load| Some(at) >= load.named_at));
        }
        if running.iter().any(|load| load.value[1..].iter().any(|inherited| scope.covers(inherited))) {
            match scope {
                Scope::KeyTag(_) | Scope::GroupTag(_) | Scope::AuthorTag(_) => self.of_inherited_tag += 1,
                Scope::Key(..) => self.of_inherited_key += 1,
                Scope::Name(_) => self.of_inherited_name += 1,
                Scope::Namespace => {}
            }
        }
    }

    /// A followed database invalidates only tags.
    pub fn check(&self, has_only_tags: bool) -> anyhow::Result<()> {
        let counts =
            [self.late_reads, self.inherited_reads, self.before_naming, self.after_naming, self.of_inherited_tag];
        let lacks_others = !has_only_tags && [self.of_inherited_key, self.of_inherited_name].contains(&0);
        ensure!(
            !counts.contains(&0) && !lacks_others,
            "a count of late or inherited tags is 0, so the run shows nothing of that"
        );
        Ok(())
    }
}

impl fmt::Display for LateCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Late tags: {} reads judged. Invalidations during a load: {} before it named the tag, {} after.",
            self.late_reads, self.before_naming, self.after_naming
        )?;
        write!(
            f,
            "Inheriting: {} reads judged. Invalidations during a load: {} of an inner tag, {} of a key, {} of a name.",
            self.inherited_reads, self.of_inherited_tag, self.of_inherited_key, self.of_inherited_name
        )
    }
}
