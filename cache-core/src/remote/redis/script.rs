//! The Lua scripts, and calls of them.

use std::fmt::Display;
use std::sync::LazyLock;

use redis::{Cmd, ToRedisArgs};

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)*) => {$(
        pub(super) static $name: Script = {
            const SOURCE: &str = concat!(include_str!("scripts/prelude.lua"), $(include_str!(concat!("scripts/", $file))),+);
            Script { source: SOURCE, hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned()) }
        };
    )*};
}

scripts! {
    READ = "value.lua" "read.lua";
    COMMIT = "value.lua" "commit.lua";
    RELEASE = "value.lua" "release.lua";
    RENEW = "renew.lua";
    LOCK = "lock.lua";
    INVALIDATE_KEY = "value.lua" "marks.lua" "invalidate_key.lua";
    INVALIDATE_TAG = "marks.lua" "invalidate_tag.lua";
    INVALIDATE_NAMES = "invalidate_names.lua";
    STATES = "states.lua";
    FIRST_MARK = "marks.lua" "first_mark.lua";
    GENERATION = "generation.lua";
    PROBE = "probe.lua";
}

impl Script {
    /// Builds the call. With `with_source` it sends the whole script, which the server then caches.
    /// Otherwise it sends only the hash.
    pub fn command(&self, with_source: bool, keys: &[String]) -> Cmd {
        let mut command = Cmd::with_capacity(24, 768);
        if with_source {
            command.arg("EVAL").arg(self.source);
        } else {
            command.arg("EVALSHA").arg(self.hash.as_str());
        }
        command.arg(keys.len()).arg(keys);
        command
    }
}

/// An argument that is the empty string when absent.
pub(super) fn or_empty(value: Option<impl Display>) -> impl ToRedisArgs {
    value.map(|value| value.to_string()).unwrap_or_default()
}
