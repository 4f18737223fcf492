//! Policies and overrides from a configuration file.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::policy::{Declaring, Policy, SETTINGS, Setting};
use super::share::Share;
use crate::error::Error;

/// New durations for annotated functions, layers and [`Named`](crate::Named) parts, by name.
///
/// It deserializes from a map of names to the durations of [`Policy`], and takes effect through
/// [`Cache::set_overrides`](crate::Cache::set_overrides). The default overrides nothing.
///
/// ```
/// use cache_core::{Cache, Overrides, cached};
///
/// #[cached(sync, ttl = "45s", stale = "15m", name = "banner")]
/// async fn banner(id: u64) -> String {
///     format!("product {id}")
/// }
///
/// # fn main() -> anyhow::Result<()> {
/// let overrides: Overrides = toml::from_str(r#"banner = { ttl = "2m", stale = "1h" }"#)?;
/// Cache::global().set_overrides(overrides)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Overrides(pub(crate) BTreeMap<String, Arc<Durations>>);

impl Overrides {
    /// An attribute's options decide what its expansion can do, so a file cannot add to them.
    pub(crate) fn check_attribute(&self, name: &str, has_option: impl Fn(&str) -> bool) -> Result<(), Error> {
        let is_lacking = |(option, length): &&(&Setting, Duration)| {
            !has_option(option.name)
                && match option.needs_declaring {
                    Declaring::Never => false,
                    Declaring::UnlessZero => !length.is_zero(),
                    Declaring::Always => true,
                }
        };
        let Some((option, _)) = self.0.get(name).and_then(|durations| durations.0.iter().find(is_lacking)) else {
            return Ok(());
        };
        let reason = format!("`{}` cannot be set for `{name}`, whose `#[cached]` lacks it", option.name);
        Err(Error::config("set_overrides", reason))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Durations(Vec<(&'static Setting, Duration)>);

impl Durations {
    pub fn applied_to(&self, policy: Policy) -> Policy {
        self.0.iter().fold(policy, |policy, (option, length)| (option.set)(policy, *length))
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(option, _)| option.name == name)
    }
}

/// A map of [`Policy`]'s options, of which `ttl` is required. `sync`, `local` and `shadow` are booleans,
/// `verify` is a number, and durations are strings such as `"800ms"` or `"1h 30m"`.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut policy = Self::new(Duration::ZERO);
        let durations = Options { owner: None, flags: Some(&mut policy) }.deserialize(deserializer)?;
        if durations.has("ttl") { Ok(durations.applied_to(policy)) } else { Err(de::Error::missing_field("ttl")) }
    }
}

impl<'de> Deserialize<'de> for Overrides {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ByName)
    }
}

struct ByName;

impl<'de> Visitor<'de> for ByName {
    type Value = Overrides;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from a cached function's or layer's name to its durations")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Overrides, M::Error> {
        let mut overrides = Overrides::default();
        while let Some(name) = map.next_key::<String>()? {
            let durations = map.next_value_seed(Options { owner: Some(&name), flags: None })?;
            if overrides.0.insert(name.clone(), Arc::new(durations)).is_some() {
                return Err(de::Error::custom(format_args!("`{name}` is given twice")));
            }
        }
        Ok(overrides)
    }
}

struct Options<'a> {
    owner: Option<&'a str>,
    /// Takes the options that are no durations, where they are allowed.
    flags: Option<&'a mut Policy>,
}

impl<'de> DeserializeSeed<'de> for Options<'_> {
    type Value = Durations;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Durations, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Options<'_> {
    type Value = Durations;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of cache options, such as `ttl = \"45s\"`")?;
        self.owner.map_or(Ok(()), |owner| write!(f, ", for `{owner}`"))
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Durations, M::Error> {
        let mut durations = Durations::default();
        while let Some(key) = map.next_key::<String>()? {
            let field = self.owner.map_or_else(|| format!("`{key}`"), |owner| format!("`{key}` of `{owner}`"));
            let invalid = |cause: &dyn fmt::Display| de::Error::custom(format_args!("{field}: {cause}"));
            let letters = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
            let Some(option) = SETTINGS.iter().find(|option| letters(option.name) == letters(&key)) else {
                let flag = match (&*letters(&key), &mut self.flags) {
                    ("sync", Some(policy)) => &mut policy.sync,
                    ("local", Some(policy)) => &mut policy.local,
                    ("shadow", Some(policy)) => &mut policy.shadow,
                    ("verify", Some(policy)) => {
                        let share = map.next_value().map_err(|error| invalid(&error))?;
                        policy.verify = Share::exactly(share).map_err(|cause| invalid(&cause))?;
                        continue;
                    }
                    ("sync" | "local" | "shadow" | "verify", None) => {
                        return Err(invalid(&"only durations can be overridden"));
                    }
                    _ => {
                        let names = Vec::from_iter(SETTINGS.iter().map(|option| option.name)).join(", ");
                        return Err(invalid(&format_args!("no such option; the durations are {names}")));
                    }
                };
                *flag = map.next_value().map_err(|error| invalid(&error))?;
                continue;
            };
            let is_jitter = option.name.ends_with("jitter");
            if durations.has(option.name) || (is_jitter && (durations.has("jitter") || durations.has("random_jitter")))
            {
                return Err(invalid(if is_jitter { &"give one jitter" } else { &"it is given twice" }));
            }
            let Written(text) = map.next_value().map_err(|error| invalid(&error))?;
            let length = parse(&text).map_err(|cause| invalid(&format_args!("{text:?} is not a duration: {cause}")))?;
            durations.0.push((option, length));
        }
        Ok(durations)
    }
}

/// A string, or a number that is to be refused for its missing unit.
struct Written(String);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "expected a duration, such as \"45s\"")]
        enum Scalar {
            Text(String),
            Number(f64),
        }
        Ok(Self(match Scalar::deserialize(deserializer)? {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
        }))
    }
}

/// By the attribute's rules. A macro crate can export no function, so it has its own.
fn parse(text: &str) -> Result<Duration, &'static str> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months; write `m` or `months`");
    }
    humantime::parse_duration(text.to_lowercase().replace(", ", " ").trim()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => "it is too long",
        _ => "write a number and a unit (ms, s, m, h or d), as in \"800ms\" or \"1h 30m\"",
    })
}
