//! Invalidation in Redis. Each script changes the data and publishes in one step.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Shared;
use super::layout::SLOTS;
use super::script::{INVALIDATE_KEY, INVALIDATE_NAMES, INVALIDATE_TAG, Script};
use crate::remote::Outage;
use crate::remote::{Effect, Notice};

/// Few enough that each is answered well within the deadline.
const SLOTS_AT_ONCE: usize = 128;

impl Shared {
    pub async fn invalidate(&self, notice: &Notice) -> Result<(), Outage> {
        match notice {
            Notice::Key(key, effect) => {
                let entry = self.layout.entry(key);
                self.announce(&INVALIDATE_KEY, entry.slot, &[entry.value(), entry.lock()], &[verb(*effect)], notice)
                    .await
            }
            Notice::Tag(tag, effect) => {
                let (slot, key) = self.layout.tag(tag);
                self.announce(&INVALIDATE_TAG, slot, &[key], &[verb(*effect)], notice).await
            }
            Notice::Name(name) => self.invalidate_names(Some(name), notice).await,
            Notice::Namespace => self.invalidate_names(None, notice).await,
        }
    }

    async fn invalidate_names(&self, name: Option<&str>, notice: &Notice) -> Result<(), Outage> {
        let other_slots = if self.layout.is_cluster { 1..SLOTS } else { 0..0 };
        let clear = |slot| {
            self.send::<()>(slot, move |_, _| {
                let mut command = redis::cmd(if name.is_some() { "HDEL" } else { "DEL" });
                command.arg(self.layout.versions(slot)).arg(name);
                command
            })
        };
        // The notice comes last: a pod that hears it must find no old value in any slot.
        stream::iter(other_slots).map(clear).buffer_unordered(SLOTS_AT_ONCE).try_collect::<()>().await?;
        let arguments = [if name.is_some() { "name" } else { "namespace" }, name.unwrap_or_default()];
        self.announce(&INVALIDATE_NAMES, 0, &[self.layout.versions(0)], &arguments, notice).await
    }

    async fn announce(
        &self,
        script: &Script,
        slot: u16,
        keys: &[String],
        arguments: &[&str],
        notice: &Notice,
    ) -> Result<(), Outage> {
        let text = notice.to_text(self.layout.pod);
        self.run(script, slot, keys, |command, node| {
            _ = command.arg(arguments).arg(self.layout.notices(&node.id)).arg(&text)
        })
        .await
    }
}

fn verb(effect: Effect) -> &'static str {
    match effect {
        Effect::Remove => "remove",
        Effect::MarkStale => "stale",
    }
}
