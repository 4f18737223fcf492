//! Everything that the engine knows about one call, apart from its origin.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use super::account::{Account, SharedAccount};
use super::context;
use super::hit::{Exclusion, Miss, Missed, Transaction};
use super::inherit;
use super::inputs::TOO_MANY_TAGS;
use super::pod::Engine;
use super::warming::{self, Warming};
use crate::invalidation::{self, Tags, Watched};
use crate::local::{Entry, Identity, Key, LateDependencies, Mode, Name, Reason, Variant};
use crate::observe::Counters;
use crate::remote::{Dependency, Effect, KeyId, Lease, Notice, Remote, Stored, strip_checksum};
use crate::time::{Lifetime, Policy, Share, Tick};
use crate::value::{AnyValue, Comparison, ErrorType, Failure, Hook, ValueType};

/// The options that depend on the types of value and error, without those types.
#[derive(Clone)]
pub(crate) struct Options {
    pub value: ValueType,
    pub error: ErrorType,
    /// Replaces the policy's windows.
    pub lifetime: Option<Hook<Lifetime>>,
    pub ttl_with: Option<Hook<Duration>>,
    pub store_if: Option<Hook<bool>>,
    pub weigh: Option<Hook<usize>>,
    pub tags_with: Option<Hook<Tags>>,
    pub evict_on: Option<Hook<bool>>,
    pub compare: Option<Comparison>,
    /// `None` counts and logs each call by itself.
    pub account: Option<SharedAccount>,
    /// Picks the errors of one type that `error_ttl` remembers.
    pub error_ttl_if: Option<(TypeId, Hook<bool>)>,
    /// For the errors that waiters get a clone of, although their type is not `Clone`.
    pub clone_error: Option<Hook<Option<Failure>>>,
    /// Whether the caller can be given an `Error` in place of another caller's error.
    pub takes_load_errors: bool,
    /// Whether the caller can be given any other `Error`. If not, it waits.
    pub takes_cache_errors: bool,
}

impl Options {
    pub fn new(value: ValueType, error: ErrorType) -> Self {
        Self {
            value,
            error,
            lifetime: None,
            ttl_with: None,
            store_if: None,
            weigh: None,
            tags_with: None,
            evict_on: None,
            compare: None,
            account: None,
            error_ttl_if: None,
            clone_error: None,
            takes_load_errors: true,
            takes_cache_errors: true,
        }
    }
}

/// Why a call is answered uncached.
#[derive(Clone, Copy)]
enum Bypass {
    Excluded(Exclusion),
    SwitchedOff,
    PastLimit(&'static str),
    /// It depends on a table whose writes are not logged.
    Unwatched,
}

/// It does not change once it is made.
pub(crate) struct Request {
    pub(super) engine: Arc<Engine>,
    pub(super) variant: Arc<Variant>,
    pub(super) key: Key,
    pub id: KeyId,
    pub(super) tags: Tags,
    /// The catalogs, when it was made.
    pub(super) watched: Option<Arc<Watched>>,
    pub policy: Policy,
    pub(super) inherits: bool,
    pub(super) options: Options,
    pub(super) warming: Option<Arc<Warming>>,
    is_inside_load: bool,
    /// Its name's, when it was made.
    mode: Mode,
    bypass: Option<Bypass>,
}

impl Request {
    pub fn new(miss: Miss, identity: &Identity, policy: Policy, mut tags: Tags, mut options: Options) -> Arc<Self> {
        let Missed { engine, key, exclusion } = *miss.0;
        let variant = engine.names.variant(identity, &options.value, policy.local);
        let policy = variant.name.overriding(policy);
        let warming = context::warming();
        let policy = if warming.is_some() { warming::policy(policy) } else { policy };
        let mode = variant.name.switch().mode;
        let is_shadow = policy.shadow || mode == Mode::Shadow;
        let policy = if is_shadow { policy.in_shadow() } else { policy };
        options.takes_cache_errors &= !is_shadow;
        let watched = engine.catalogs.watched();
        let is_watched = complete_tags(&engine, &variant.name, watched.as_deref(), &mut tags);
        let bypass = match &key {
            _ if !is_watched => Some(Bypass::Unwatched),
            _ if exclusion.is_some() => exclusion.map(Bypass::Excluded),
            _ if mode == Mode::Off => Some(Bypass::SwitchedOff),
            None => Some(Bypass::PastLimit("the key is longer than 4 MiB")),
            Some(_) if tags.is_past_limit() => Some(Bypass::PastLimit(TOO_MANY_TAGS)),
            Some(_) => None,
        };
        let key = key.unwrap_or_default();
        let id = KeyId::new(&identity.name, key.components());
        let inherits = policy.inherit.or(engine.inherits).unwrap_or(true);
        let is_inside_load = context::load().is_some();
        Arc::new(Self {
            engine,
            variant,
            key,
            id,
            tags,
            watched,
            policy,
            inherits,
            options,
            warming,
            is_inside_load,
            mode,
            bypass,
        })
    }

    pub fn is_cacheable(&self) -> bool {
        self.bypass.is_none()
    }

    pub(super) fn is_unwatched(&self) -> bool {
        matches!(self.bypass, Some(Bypass::Unwatched))
    }

    /// Adds what these late tags imply. `None` if an entry that has them must not be cached.
    pub(super) fn complete(&self, mut tags: Tags) -> Option<Tags> {
        complete_tags(&self.engine, self.name(), self.watched.as_deref(), &mut tags).then_some(tags)
    }

    /// Whether the catalogs have changed since it was made, so that its tags may be incomplete.
    pub(super) fn has_outdated_catalogs(&self) -> bool {
        match (&self.watched, self.engine.catalogs.watched()) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(then), Some(now)) => {
                !Arc::ptr_eq(then, &now) && (then.epoch != now.epoch || !now.withdrawn_since(then).is_empty())
            }
        }
    }

    /// Says whether the call is to be answered uncached, and if so counts and logs it.
    pub fn count_if_bypassed(&self) -> bool {
        let Some(reason) = self.bypass_reason() else { return false };
        inherit::note_call(context::load().as_ref(), self);
        let mut account = self.open_account();
        account.bypass(self.name(), reason);
        self.close_account(&account);
        true
    }

    /// Why the call is to be answered uncached, if it is. Call it once, since it counts a limit that is passed.
    pub(super) fn bypass_reason(&self) -> Option<Reason> {
        Some(match self.bypass? {
            Bypass::Excluded(Exclusion::When) => "when",
            Bypass::Excluded(Exclusion::Transaction(transaction)) => {
                if let Transaction::Possible(type_name) = transaction {
                    self.name().advise(&format!(
                        "answering uncached: the cache cannot tell whether a `{type_name}` is in a transaction; pass the \
                         pool, or write the type of a sqlx or diesel connection in the signature, or wrap one that is \
                         never in a transaction in a type of your own"
                    ));
                }
                "transaction"
            }
            Bypass::SwitchedOff => "disabled",
            Bypass::Unwatched => "unwatched",
            Bypass::PastLimit(cause) => {
                self.name().note_uncacheable(cause);
                "past-limit"
            }
        })
    }

    /// Whether its name has been switched off, or to shadow mode, since it was made.
    pub(super) fn is_overtaken_by_switch(&self) -> bool {
        self.name().switch().mode.stricter(self.mode) != self.mode
    }

    pub(super) fn mode(&self) -> Mode {
        if self.policy.shadow { self.mode.stricter(Mode::Shadow) } else { self.mode }
    }

    pub(super) fn verify_share(&self) -> Share {
        self.name().switch().verify.unwrap_or(self.policy.verify)
    }

    pub(super) fn open_account(&self) -> Account {
        let earlier = self.options.account.as_ref().map(|shared| *shared.lock()).unwrap_or_default();
        Account { digest: Some(self.id.digest), ..earlier }
    }

    pub(super) fn close_account(&self, account: &Account) {
        match &self.options.account {
            Some(shared) => *shared.lock() = *account,
            None => account.log(self.name()),
        }
    }

    /// Counts a key that a batch was given twice. It shares the first one's call.
    pub fn note_repeat(&self) {
        if !self.count_if_bypassed() {
            let mut account = self.open_account();
            account.miss(self.name(), "repeated");
            account.outcome = Some("coalesced");
            self.close_account(&account);
        }
    }

    pub fn note_unstored(&self, reason: Reason) {
        self.engine.memory.history.note_unstored(self.id.digest.fingerprint(), reason);
    }

    pub async fn invalidate(&self, effect: Effect) -> Result<(), crate::error::Error> {
        self.engine.invalidate(self.notice(effect)).await
    }

    pub(super) fn notice(&self, effect: Effect) -> Notice {
        Notice::Key(self.id.clone(), effect)
    }

    pub(super) fn name(&self) -> &Name {
        &self.variant.name
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.name().counters
    }

    /// The key's entry in memory, whatever its state, unless the pod's lag rules it out.
    pub(super) fn in_memory(&self) -> Option<Arc<Entry>> {
        let entry = self.engine.memory.get(&self.key, self.options.value.id)?;
        let now = Tick::now();
        entry.note_read(now);
        self.lag_allows(&entry, now).then_some(entry)
    }

    pub(super) fn lag_allows(&self, entry: &Entry, now: Tick) -> bool {
        self.engine.trust.lag_allows(entry, now, self.is_inside_load)
    }

    /// Whether this build has the code of every cached call that made a stored value. It must not be called on the driver.
    pub(super) fn has_code_of(&self, late: &LateDependencies) -> bool {
        let names = &self.engine.names;
        let is_new_name =
            |dependency: &Dependency| matches!(dependency, Dependency::Name(name) if names.get(name).is_none());
        // If the pod has met all the names and still lacks some code, then two types go by one name.
        let has_yet_to_meet_some =
            || late.executable.is_some() && late.executable == names.code.executable && late.iter().any(is_new_name);
        late.code.iter().all(|code| names.code.has(*code) || (!code.has_version() && has_yet_to_meet_some()))
    }

    pub(super) fn is_young_enough(&self, entry: &Entry, now: Tick) -> bool {
        self.warming.is_none() || warming::is_young(entry, now)
    }

    pub(super) fn new_lease(&self, remote: &Arc<dyn Remote>) -> Lease {
        Lease::new(remote, &self.engine.tasks, &self.id, self.policy.lease)
    }

    /// Runs the user's codec, so it must not be called on the driver.
    pub(super) fn decode(&self, stored: &Stored) -> Option<AnyValue> {
        let value_type = &self.options.value;
        let value = strip_checksum(&stored.bytes).and_then(|bytes| {
            // The fingerprint does not show every change to an opaque part, so another build may have stored this.
            let is_whole = |value: &AnyValue| {
                !self.variant.outline.has_opaque_part || value_type.encodes_to(&**value, bytes.len())
            };
            value_type.decode(bytes).ok().filter(is_whole)
        });
        if value.is_none() && self.counters().undecodable.increment() == 0 {
            tracing::warn!(
                name = &*self.id.name,
                "a stored value does not decode, so it is loaded again; if its type or its codec changed, raise `version`",
            );
        }
        value
    }
}

/// Says whether an entry with these tags may be cached. If not, the user is told why.
fn complete_tags(engine: &Engine, name: &Name, watched: Option<&Watched>, tags: &mut Tags) -> bool {
    if watched.is_none() && !tags.digests().is_empty() && engine.catalogs.note_tag_without_any() {
        engine.agent.poll_now();
    }
    let completed = invalidation::complete(tags, watched, &|advice| name.advise(advice));
    completed.inspect_err(|cause| name.advise(&format!("answering uncached: {cause}"))).is_ok()
}
