//! The named parts of a cache.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::identity::Identity;
use super::key::Owner;
use super::known_code::KnownCode;
use super::log::Log;
use super::shared_set::SetAllowance;
use super::switches::{AtomicSwitch, Mode, Switch, Switches};
use crate::admission::Gate;
use crate::key::{CodeFingerprint, Fingerprint};
use crate::observe::{self, Counters, Counts, NameSource, Throttle, Timings};
use crate::remote::Dependency;
use crate::time::{Durations, Millis, Overrides, Policy, Tick};
use crate::value::{Outline, ValueType, without_paths};

/// A client can cause advice, as with a header that splits a layer's entries. So a name keeps only this many texts.
const MAX_ADVICE: usize = 8;
const MAX_ADVICE_CHARS: usize = 400;

/// After an hour without another, the cause is taken to be mended.
const DIFFERENCE_COUNTS_FOR: Millis = 3_600_000;

/// What all versions and value types under one name share.
// Each miss changes the name's reference count, which must not share a cache line with what each hit reads.
#[repr(align(128))]
pub(crate) struct Name {
    pub text: Arc<str>,
    /// The name as a subject in the log.
    pub fingerprint: Fingerprint,
    /// These two are the whole pod's. An entry reaches them through its name, which spares it two pointers.
    pub(super) log: Arc<Log>,
    pub(super) set_allowance: Arc<SetAllowance>,
    /// Whether no switch applies to it. That is all that a usual hit reads.
    is_plain: AtomicBool,
    switch: AtomicSwitch,
    has_shadow_policy: AtomicBool,
    has_handle: AtomicBool,
    /// Spares a miss the lock of `overridden`.
    is_overridden: AtomicBool,
    overridden: RwLock<Option<Arc<Durations>>>,
    pub gate: Arc<Gate>,
    pub counters: Counters,
    pub timings: Timings,
    pub warnings: Throttle,
    /// What costs this name its hits, and how to mend it. `doctor` shows it.
    advice: RwLock<Vec<String>>,
    /// What `verify` last found, and when.
    difference: RwLock<Option<(String, Tick)>>,
}

impl Name {
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_plain.load(SeqCst)
    }

    pub fn switch(&self) -> Switch {
        self.switch.get()
    }

    /// Whether a handle, a `Named` or a layer can invalidate its entries one by one.
    pub fn has_handle(&self) -> bool {
        self.has_handle.load(Relaxed)
    }

    fn note_identity(&self, identity: &Identity) {
        if identity.has_handle && !self.has_handle() {
            self.has_handle.store(true, Relaxed);
        }
    }

    pub fn overriding(&self, policy: Policy) -> Policy {
        if self.has_shadow_policy.load(Relaxed) != policy.shadow {
            self.has_shadow_policy.store(policy.shadow, Relaxed);
        }
        if !self.is_overridden.load(SeqCst) {
            return policy;
        }
        self.overridden.read().iter().fold(policy, |policy, durations| durations.applied_to(policy))
    }

    pub fn note_uncacheable(&self, cause: &str) {
        self.counters.uncacheable.increment();
        self.advise(&format!("answering uncached: {cause}; further cases are only counted"));
    }

    /// Logs the text as a warning, unless it has been logged before.
    pub fn advise(&self, text: &str) {
        let text = format!("{text:.MAX_ADVICE_CHARS$}");
        let is_new = |advice: &[String]| advice.len() < MAX_ADVICE && !advice.contains(&text);
        if !is_new(&self.advice.read()) {
            return;
        }
        let mut advice = self.advice.write();
        if is_new(&advice) {
            advice.push(text.clone());
            drop(advice);
            tracing::warn!(name = &*self.text, "{text}");
        }
    }

    pub fn note_difference(&self, text: String) {
        *self.difference.write() = Some((format!("{text:.MAX_ADVICE_CHARS$}"), Tick::now()));
    }

    pub fn recent_difference(&self) -> Option<String> {
        self.difference.read().clone().filter(|(_, at)| Tick::now() - *at < DIFFERENCE_COUNTS_FOR).map(|(text, _)| text)
    }

    pub fn advice(&self) -> Vec<String> {
        self.advice.read().clone()
    }
}

impl NameSource for Name {
    fn name(&self) -> &Arc<str> {
        &self.text
    }

    fn counts(&self) -> Counts {
        let (concurrency_limit, loads_queued) = self.gate.gauges();
        Counts { concurrency_limit, loads_queued, ..self.counters.read() }
    }

    fn attach_to_recorder(&self) {
        self.timings.attach(&self.text);
    }
}

/// One version and value type under a name.
pub(crate) struct Variant {
    pub name: Arc<Name>,
    /// No other variant in this cache has the same.
    pub number: usize,
    /// The names of its codec and type, and its version. `None` keeps its values in the pod.
    pub label: Option<String>,
    pub code: CodeFingerprint,
    pub outline: Outline,
}

pub(crate) struct Names {
    tables: RwLock<Tables>,
    pub code: KnownCode,
}

/// With a value type and a codec's name.
type VariantId = (Owner, TypeId, Option<&'static str>);

struct Tables {
    names: HashMap<Arc<str>, Arc<Name>>,
    variants: HashMap<VariantId, Arc<Variant>>,
    controls: Controls,
    log: Arc<Log>,
    set_allowance: Arc<SetAllowance>,
}

/// What an operator has set, which also holds for names that are yet to be used.
#[derive(Default)]
pub(crate) struct Controls {
    /// Set through this pod's `Cache`.
    pub own: Switches,
    pub fleet: Switches,
    pub is_shadow: bool,
    pub overrides: Overrides,
}

impl Controls {
    fn switch_of(&self, name: &str) -> Switch {
        let from_builder = Switch { mode: if self.is_shadow { Mode::Shadow } else { Mode::On }, verify: None };
        self.fleet.of(name).and(self.own.of(name)).and(from_builder)
    }

    fn apply_to(&self, name: &Name) {
        let switch = self.switch_of(&name.text);
        name.switch.set(switch);
        name.is_plain.store(switch == Switch::default(), SeqCst);
        let durations = self.overrides.0.get(&*name.text);
        *name.overridden.write() = durations.cloned();
        name.is_overridden.store(durations.is_some(), SeqCst);
    }
}

impl Names {
    /// The sets that the keys of batches share may take `set_allowance` bytes beyond `max_bytes`.
    pub fn new(log: &Arc<Log>, set_allowance: u64, code: KnownCode) -> Self {
        let tables = Tables {
            names: HashMap::default(),
            variants: HashMap::default(),
            controls: Controls::default(),
            log: Arc::clone(log),
            set_allowance: Arc::new(SetAllowance(set_allowance.into())),
        };
        Self { tables: RwLock::new(tables), code }
    }

    pub fn variant(&self, identity: &Identity, value: &ValueType, is_local: bool) -> Arc<Variant> {
        let codec = value.codec_name().filter(|_| !is_local);
        let id = (identity.owner, value.id, codec);
        if let Some(variant) = self.tables.read().variants.get(&id) {
            variant.name.note_identity(identity);
            return Arc::clone(variant);
        }

        let outline = Outline::of(value.traits.trace);
        let code = identity.fingerprint(&outline);
        self.code.note_used(code);
        let mut tables = self.tables.write();
        let name = tables.name(&identity.name);
        name.note_identity(identity);
        let mut label =
            codec.map(|codec| format!("{}:{}:{}", without_paths(codec), without_paths(value.name), identity.version));
        let is_namesake = |(other, variant): (&(_, TypeId, _), &Arc<Variant>)| {
            other.0 == id.0 && other.1 != id.1 && variant.label == label
        };
        if label.is_some() && !identity.generic && tables.variants.iter().any(is_namesake) {
            tracing::error!(
                name = &*identity.name,
                value = value.name,
                "two types that are called alike share this name, so this one stays out of Redis; give each its own name",
            );
            label = None;
        }
        let variant = Variant { name, number: tables.variants.len(), label, code, outline };
        Arc::clone(tables.variants.entry(id).or_insert_with(|| Arc::new(variant)))
    }

    /// Makes the name known, so that it has counters before its first call.
    pub fn declare(&self, identity: &Identity) -> Arc<Name> {
        let name = self.get(&identity.name).unwrap_or_else(|| self.tables.write().name(&identity.name));
        name.note_identity(identity);
        name
    }

    pub fn control(&self, change: impl FnOnce(&mut Controls)) {
        let mut tables = self.tables.write();
        change(&mut tables.controls);
        for name in tables.names.values() {
            tables.controls.apply_to(name);
        }
    }

    /// It is shadow mode also if the name's last miss had that in its policy.
    pub fn mode_of(&self, name: &str) -> Mode {
        let tables = self.tables.read();
        let has_shadow_policy = tables.names.get(name).is_some_and(|name| name.has_shadow_policy.load(Relaxed));
        tables.controls.switch_of(name).mode.stricter(if has_shadow_policy { Mode::Shadow } else { Mode::On })
    }

    pub fn fleet_switches(&self) -> Switches {
        self.tables.read().controls.fleet.clone()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Name>> {
        self.tables.read().names.get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Name>> {
        self.tables.read().names.values().cloned().collect()
    }

    pub fn counts(&self) -> BTreeMap<String, Counts> {
        self.all().iter().map(|name| (name.text.to_string(), name.counts())).collect()
    }
}

impl Tables {
    fn name(&mut self, text: &Arc<str>) -> Arc<Name> {
        let name = self.names.entry(Arc::clone(text)).or_insert_with(|| {
            let name = Arc::new(Name {
                text: Arc::clone(text),
                fingerprint: Dependency::Name(Arc::clone(text)).digest().fingerprint(),
                log: Arc::clone(&self.log),
                set_allowance: Arc::clone(&self.set_allowance),
                is_plain: AtomicBool::new(true),
                switch: AtomicSwitch::default(),
                has_shadow_policy: AtomicBool::new(false),
                has_handle: AtomicBool::new(false),
                is_overridden: AtomicBool::new(false),
                overridden: RwLock::default(),
                gate: Gate::new(),
                counters: Counters::default(),
                timings: Timings::of(text),
                warnings: Throttle::default(),
                advice: RwLock::default(),
                difference: RwLock::default(),
            });
            self.controls.apply_to(&name);
            observe::watch_name(name.clone());
            name
        });
        Arc::clone(name)
    }
}
