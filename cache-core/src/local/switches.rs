//! What an operator has set for a name, or for all.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use crate::time::Share;

/// Whether a name is cached. Where several settings apply, the one that uses the cache least wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Calls are answered from the cache.
    #[default]
    On,
    /// Calls are answered from the origin, and compared with the cache. See [`Policy::shadow`](crate::Policy::shadow).
    Shadow,
    /// Calls go past the cache. Invalidations still apply.
    Off,
}

impl Mode {
    /// Whichever of the two uses the cache less.
    pub(crate) fn stricter(self, other: Self) -> Self {
        match (self, other) {
            (Self::Off, _) | (_, Self::Off) => Self::Off,
            (Self::Shadow, _) | (_, Self::Shadow) => Self::Shadow,
            (Self::On, Self::On) => Self::On,
        }
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::On => "on",
            Self::Shadow => "shadow",
            Self::Off => "off",
        })
    }
}

/// It is part of the stored format, as is [`Switches`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Switch {
    pub mode: Mode,
    /// `None` leaves it to the policy.
    pub verify: Option<Share>,
}

impl Switch {
    /// Both together. This one's `verify` comes first.
    pub fn and(self, other: Self) -> Self {
        Self { mode: self.mode.stricter(other.mode), verify: self.verify.or(other.verify) }
    }
}

/// A switch in one word, so that hits read it without a lock. The share is in the upper half, plus one.
#[derive(Default)]
pub(super) struct AtomicSwitch(AtomicU64);

impl AtomicSwitch {
    pub fn get(&self) -> Switch {
        let word = self.0.load(SeqCst);
        let mode = [Mode::On, Mode::Shadow, Mode::Off][usize::from(word as u8)];
        Switch { mode, verify: ((word >> 32) as u32).checked_sub(1).map(Share) }
    }

    pub fn set(&self, switch: Switch) {
        let share = switch.verify.map_or(0, |share| share.0.saturating_add(1));
        self.0.store(u64::from(share) << 32 | switch.mode as u64, SeqCst);
    }
}

/// They also hold for names that are yet to be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Switches {
    pub all: Switch,
    pub names: BTreeMap<String, Switch>,
}

impl Switches {
    pub fn of(&self, name: &str) -> Switch {
        self.names.get(name).copied().unwrap_or_default().and(self.all)
    }

    /// No `name` is the switch for all.
    pub fn change(&mut self, name: Option<&str>, change: impl FnOnce(&mut Switch)) {
        match name {
            Some(name) => change(self.names.entry(name.to_owned()).or_default()),
            None => change(&mut self.all),
        }
        self.names.retain(|_, switch| *switch != Switch::default());
    }
}
