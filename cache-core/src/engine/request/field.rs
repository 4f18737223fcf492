//! Where a value is under its key in the store.
//!
//! A key holds one value for each build that differs, each in a field of its own. Invalidating the key removes them all.

use super::description::Request;
use crate::engine::flight::plan::Place;
use crate::invalidation::Watched;
use crate::key::Digest;
use crate::remote::{Format, Read, Want};

pub(crate) struct Field {
    pub name: String,
    /// Where the formats without fingerprints have the value. One that is there is served until it ends.
    fallback: Option<String>,
}

impl Field {
    /// `None` if the value stays in the pod.
    pub fn of(request: &Request, place: Place) -> Option<Self> {
        let Request { engine, variant, .. } = request;
        let label = variant.label.as_ref()?;
        // A build that gives the entry other tags could not check these.
        let sum_of = |tags: &[Digest]| tags.iter().fold(0, |sum, tag| sum ^ tag.as_number());
        let tags = sum_of(request.tags.digests());
        let has_tags_with = request.options.tags_with.is_some();
        let watched = request.watched.as_deref();
        let code = variant.code.0 ^ watched.map_or(0, |watched| watched.epoch);
        let with_release = |release: &String| Digest::of(&[&code.to_le_bytes(), release.as_bytes()]).as_number();
        let fingerprint = engine.release.as_ref().map_or(code, with_release);
        let name = format!(
            "{}:{label}:{tags:x}:{fingerprint:016x}{}{}{}",
            Format::Plain.number(),
            // A value that was stored under other options lacks the tags that these give.
            if request.inherits { "" } else { ":no_inherit" },
            if has_tags_with { ":tags_with" } else { "" },
            if place == Place::Aside { ":aside" } else { "" },
        );
        // Such a value does not show which tables its late tags are from.
        let is_safe = engine.release.is_none() && !watched.is_some_and(Watched::has_unlogged);
        let fallback = (is_safe && place == Place::First).then(|| {
            // In those formats an entry inherits only where the program asks for that.
            let (format, options) = match (request.policy.inherit.or(engine.inherits) == Some(true), has_tags_with) {
                (false, false) => (Format::Plain, ""),
                (true, false) => (Format::WithHeader, ":inherit"),
                (false, true) => (Format::WithHeader, ":tags_with"),
                (true, true) => (Format::WithHeader, ":inherit+tags_with"),
            };
            format!("{}:{label}:{:x}{options}", format.number(), sum_of(request.tags.own_digests()))
        });
        Some(Self { name, fallback })
    }

    /// A read that asks for no lease, and does not wait.
    pub fn look<'a>(&'a self, request: &'a Request, want: Want) -> Read<'a> {
        let look = Read::look(&request.id, &self.name, request.tags.digests(), want);
        Read { fallback_field: self.fallback.as_deref(), ..look }
    }
}
