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
    INVALIDATE_KEY = "value.lua" "invalidate_key.lua";
    INVALIDATE_TAG = "invalidate_tag.lua";
    INVALIDATE_NAMES = "invalidate_names.lua";
    SNAPSHOT_TAG = "snapshot_tag.lua";
    PROBE = "probe.lua";
}

impl Script {
    /// `by_source` is for a server that does not have the script, and leaves it there.
    pub fn command(&self, by_source: bool, keys: &[String]) -> Cmd {
        let (verb, script) = if by_source { ("EVAL", self.source) } else { ("EVALSHA", self.hash.as_str()) };
        let mut command = Cmd::with_capacity(24, 768);
        command.arg(verb).arg(script).arg(keys.len()).arg(keys);
        command
    }
}

/// An argument that is the empty string when absent.
pub(super) fn or_empty(value: Option<impl Display>) -> impl ToRedisArgs {
    value.map(|value| value.to_string()).unwrap_or_default()
}
