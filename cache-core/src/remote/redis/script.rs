//! The Lua scripts, and calls of them.

use std::fmt::Display;
use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue, RedisResult, ToRedisArgs, Value};

use super::lanes::Lane;
use super::layout::Layout;

/// Redis serves nobody else during a script, so a longer list of keys is split.
pub(super) const MAX_PER_SCRIPT: usize = 256;

pub(super) struct Script {
    body: &'static str,
    /// For a server where a script publishes, and for one where it leaves that to its caller.
    variants: [OnceLock<Variant>; 2],
}

struct Variant {
    source: String,
    hash: String,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)*) => {$(
        pub(super) static $name: Script = Script {
            body: concat!($(include_str!(concat!("scripts/", $file))),+),
            variants: [const { OnceLock::new() }; 2],
        };
    )*};
}

scripts! {
    READ = "value.lua" "names.lua" "read.lua";
    COMMIT = "value.lua" "names.lua" "commit.lua";
    RELEASE = "value.lua" "release.lua";
    RENEW = "renew.lua";
    LOCK = "lock.lua";
    INVALIDATE_KEY = "value.lua" "marks.lua" "invalidate_key.lua";
    REMOVE_TAGS = "remove_tags.lua";
    MARK_TAG = "marks.lua" "mark_tag.lua";
    INVALIDATE_NAMES = "invalidate_names.lua";
    MARK_NAMES = "names.lua" "mark_names.lua";
    STATES = "names.lua" "states.lua";
    FIRST_MARK = "marks.lua" "first_mark.lua";
    GENERATION = "generation.lua";
    CLAIM = "claim.lua";
    TIMELINE = "upkeep.lua" "timeline.lua";
    ENLIST = "upkeep.lua" "roster.lua" "enlist.lua";
    CALL_ROLL = "upkeep.lua" "roster.lua" "call_roll.lua";
    SUBSCRIBED = "subscribed.lua";
    READ_CURSOR = "read_cursor.lua";
    ADVANCE_CURSOR = "advance_cursor.lua";
    READ_RECORDS = "read_records.lua";
    SWAP_RECORD = "swap_record.lua";
    PROBE = "probe.lua";
}

impl Script {
    /// Builds the call. With `with_source` it sends the whole script, which the server then caches.
    /// Otherwise it sends only the hash.
    pub fn command(&self, layout: &Layout, with_source: bool, keys: &[String]) -> Cmd {
        let variant = self.variant(layout.is_proxied());
        let mut command = Cmd::with_capacity(24, 768);
        if with_source {
            command.arg("EVAL").arg(&variant.source);
        } else {
            command.arg("EVALSHA").arg(&variant.hash);
        }
        command.arg(keys.len()).arg(keys);
        command
    }

    /// Runs a script that publishes nothing, with no time limit and no redirect. The first call of a connection
    /// is `with_source`, which spares a round trip if the server does not have the script.
    pub async fn run_on<T: FromRedisValue>(
        &self,
        lane: &Lane,
        layout: &Layout,
        with_source: bool,
        key: String,
        arguments: &[String],
    ) -> RedisResult<T> {
        let keys = [key];
        let command = |with_source| self.command(layout, with_source, &keys).arg(arguments).take();
        let mut reply = match lane.call(&command(with_source)).await {
            Err(error) if error.code() == Some("NOSCRIPT") => lane.call(&command(true)).await?,
            reply => reply?,
        };
        if layout.is_proxied() {
            (reply, _) = redis::from_redis_value::<(Value, Value)>(reply)?;
        }
        Ok(redis::from_redis_value(reply)?)
    }

    fn variant(&self, caller_publishes: bool) -> &Variant {
        self.variants[usize::from(caller_publishes)].get_or_init(|| {
            let prelude = include_str!("scripts/prelude.lua");
            let ending = include_str!("scripts/ending.lua");
            let body = self.body;
            let source = format!(
                "local CALLER_PUBLISHES = {caller_publishes}\n{prelude}local function main()\n{body}end\n{ending}"
            );
            Variant { hash: redis::Script::new(&source).get_hash().to_owned(), source }
        })
    }
}

/// An argument that is the empty string when absent.
pub(super) fn or_empty(value: Option<impl Display>) -> impl ToRedisArgs {
    value.map(|value| value.to_string()).unwrap_or_default()
}
