//! One call's key, tags, policy and options.

use std::sync::Arc;

use super::account::Account;
use super::miss::{Exclusion, Miss, Missed, Transaction};
use super::options::Options;
use super::warming::{self, Warming};
use crate::admission::Urgency;
use crate::engine::flight::machine::Stage;
use crate::engine::flight::plan::{Plan, Purpose, Target};
use crate::engine::limits::permits::{BatchClaim, Claim};
use crate::engine::pod::state::Engine;
use crate::engine::serve::demand::Assurance;
use crate::error::Error;
use crate::invalidation::{self, TOO_MANY_TAGS, Tags, Watched};
use crate::local::{Dependencies, Entry, Identity, Key, LateDependencies, MakeEntry, Mode, Name, Reason, Variant};
use crate::observe::Counters;
use crate::remote::{Dependency, Effect, KeyId, Notice, Stored, payload};
use crate::time::{Millis, Policy, Share, duration};
use crate::value::AnyValue;

/// Why a call is answered uncached.
#[derive(Clone, Copy)]
enum Bypass {
    Excluded(Exclusion),
    SwitchedOff,
    PastLimit(&'static str),
    /// It depends on a table whose writes are not logged.
    Unwatched,
}

/// What the typed shell brings to a request.
pub(crate) struct Parts {
    pub policy: Policy,
    pub tags: Tags,
    pub options: Options,
    pub make_entry: MakeEntry,
}

/// It does not change once it is made.
pub(crate) struct Request {
    pub engine: Arc<Engine>,
    pub variant: Arc<Variant>,
    pub key: Key,
    pub id: KeyId,
    pub target: Target,
    pub tags: Tags,
    /// The catalogs of the followed databases, as they were when the request was made.
    pub watched: Option<Arc<Watched>>,
    pub policy: Policy,
    pub inherits: bool,
    pub options: Options,
    pub warming: Option<Arc<Warming>>,
    pub make_entry: MakeEntry,
    /// Whether the hit path found an entry, or did not look.
    pub may_be_in_memory: bool,
    /// The mode that its name had when the request was made.
    mode: Mode,
    bypass: Option<Bypass>,
}

impl Request {
    #[inline(never)]
    pub fn new(miss: Miss, identity: &Identity, parts: Parts, warming: Option<Arc<Warming>>) -> Arc<Self> {
        let Parts { policy, mut tags, mut options, make_entry } = parts;
        let Missed { engine, key, exclusion, had_entry } = *miss.0;
        let variant = engine.names.variant(identity, &options.value, policy.local);
        let policy = variant.name.overriding(policy);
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
        let target = Target { hash: engine.memory.hash(key.as_ref()), digest: id.digest, variant: variant.number };
        Arc::new(Self {
            engine,
            variant,
            key,
            id,
            target,
            tags,
            watched,
            policy,
            inherits,
            options,
            warming,
            make_entry,
            may_be_in_memory: had_entry,
            mode,
            bypass,
        })
    }

    pub fn is_cacheable(&self) -> bool {
        self.bypass.is_none()
    }

    pub fn is_unwatched(&self) -> bool {
        matches!(self.bypass, Some(Bypass::Unwatched))
    }

    /// Adds what these late tags imply. `None` if an entry that has them must not be cached.
    pub fn complete(&self, mut tags: Tags) -> Option<Tags> {
        complete_tags(&self.engine, self.name(), self.watched.as_deref(), &mut tags).then_some(tags)
    }

    /// Whether the catalogs have changed since it was made, so that its tags may be incomplete.
    pub fn has_outdated_catalogs(&self) -> bool {
        match (&self.watched, self.engine.catalogs.watched()) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(then), Some(now)) => {
                !Arc::ptr_eq(then, &now) && (then.epoch != now.epoch || !now.withdrawn_since(then).is_empty())
            }
        }
    }

    /// Why the call is to be answered uncached, if it is. Call it once, since it counts a limit that is passed.
    pub fn bypass_reason(&self) -> Option<Reason> {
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
    pub fn is_overtaken_by_switch(&self) -> bool {
        self.name().switch().mode.stricter(self.mode) != self.mode
    }

    pub fn mode(&self) -> Mode {
        if self.policy.shadow { self.mode.stricter(Mode::Shadow) } else { self.mode }
    }

    pub fn verify_share(&self) -> Share {
        self.name().switch().verify.unwrap_or(self.policy.verify)
    }

    pub fn open_account(&self) -> Account {
        let earlier = self.options.account.as_ref().map(|shared| *shared.lock()).unwrap_or_default();
        Account { digest: Some(self.id.digest), ..earlier }
    }

    pub fn close_account(&self, account: &Account) {
        match &self.options.account {
            Some(shared) => *shared.lock() = *account,
            None => account.log(self.name()),
        }
    }

    pub fn note_unstored(&self, reason: Reason) {
        let key = self.id.digest.fingerprint();
        self.engine.memory.edit(self.target.hash, |shard| shard.history_mut().note_unstored(key, reason));
    }

    pub async fn invalidate(&self, effect: Effect) -> Result<(), Error> {
        let result = self.engine.invalidate(self.notice(effect)).await;
        // The sweep would free it too, but this call knows where it is.
        if let Some(dead) = self.in_memory().filter(|entry| entry.is_invalidated()) {
            self.engine.memory.discard(&dead);
        }
        result
    }

    pub fn notice(&self, effect: Effect) -> Notice {
        Notice::Key(self.id.clone(), effect)
    }

    pub fn name(&self) -> &Name {
        &self.variant.name
    }

    pub fn counters(&self) -> &Counters {
        &self.name().counters
    }

    /// The key's entry in memory, whatever its state.
    pub fn in_memory(&self) -> Option<Arc<Entry>> {
        let hash = self.target.hash;
        self.engine.memory.read(hash, |shard| shard.get(hash, self.key.as_ref(), self.options.value.id).cloned())
    }

    /// `None` unless this pod is loading the key, and otherwise whether it has the store's lease.
    pub fn own_lease(&self) -> Option<bool> {
        self.engine.memory.read(self.target.hash, |shard| {
            let loading = shard.flights.of(&self.target).iter().filter(|flight| flight.stage() >= Stage::Loading);
            loading.map(|flight| flight.lease().is_some()).max()
        })
    }

    /// For a load that a caller waits for. `timeout` is the shortest of its own and those of the loads around it.
    #[inline]
    pub fn claim(
        &self,
        batch: Option<&Arc<BatchClaim>>,
        is_nested: bool,
        timeout: Option<Millis>,
    ) -> Option<Box<Claim>> {
        let urgency = || match self.warming {
            Some(_) => Urgency::Warming,
            None => Urgency::Caller { timeout: timeout.map(duration), is_nested },
        };
        self.engine.permits.claim(&self.name().gate, urgency, batch)
    }

    pub fn background_claim(&self, batch: Option<&Arc<BatchClaim>>) -> Option<Box<Claim>> {
        self.engine.permits.claim(&self.name().gate, || Urgency::Background, batch)
    }

    /// For a flight that this call creates.
    pub fn plan(&self, purpose: Purpose) -> Plan {
        Plan {
            target: self.target,
            dependencies: Dependencies::early(&self.variant.name, self.tags.digests()),
            purpose,
            is_shared: self.policy.sync && purpose != Purpose::Unshared,
            is_reserved: matches!(purpose, Purpose::Replace | Purpose::Unshared),
            assurance: Assurance::Ordinary,
            uses_store: true,
            lease: self.policy.lease,
            load_limit: self.policy.load_limit,
        }
    }

    /// Whether this build has the code of every cached call that made a stored value. It must not be called on the driver.
    pub fn has_code_of(&self, late: &LateDependencies) -> bool {
        let names = &self.engine.names;
        let is_new_name =
            |dependency: &Dependency| matches!(dependency, Dependency::Name(name) if names.get(name).is_none());
        // If the pod has met all the names and still lacks some code, then two types go by one name.
        let has_yet_to_meet_some =
            || late.executable.is_some() && late.executable == names.code.executable && late.iter().any(is_new_name);
        late.code.iter().all(|code| names.code.has(*code) || (!code.has_version() && has_yet_to_meet_some()))
    }

    /// Runs the user's codec, so it must not be called on the driver. Returns the length of the value's encoding too.
    pub fn decode(&self, stored: &Stored) -> Option<(AnyValue, usize)> {
        let value_type = &self.options.value;
        let value = payload::unpack(&stored.bytes).and_then(|bytes| {
            // The fingerprint does not show every change to an opaque part, so another build may have stored this.
            let is_whole = |value: &AnyValue| {
                !self.variant.outline.has_opaque_part || value_type.encodes_to(&**value, bytes.len())
            };
            Some((value_type.decode(&bytes).ok().filter(is_whole)?, bytes.len()))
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
