//! What each service allows, and where a command goes.

use std::collections::HashMap;
use std::sync::Mutex;

use super::resp::{Frame, encode};

/// Comes before each script, where a script may not publish.
const WITHOUT_PUBLISH: &str = "
local real = redis
local redis = { pcall = function(command, ...)
  if command == 'PUBLISH' then return { err = 'ERR Script attempted to access keys that do not hash to the same slot' } end
  return real.pcall(command, ...)
end }
";

/// No service here has `CLUSTER NODES` or a second database, and each answers `PING` itself.
#[derive(Clone, Copy)]
pub struct Rules {
    pub shards: usize,
    /// Otherwise a command goes to the shard of its first key, whatever its other keys are.
    pub needs_one_slot: bool,
    pub scripts_may_publish: bool,
    pub has_subscribe: bool,
    /// Otherwise it answers with an error.
    pub closes_on_unknown_command: bool,
    pub max_request_bytes: usize,
}

impl Rules {
    /// Redis Enterprise and Azure Managed Redis, with the Enterprise clustering policy.
    pub const ENTERPRISE: Self = Self {
        shards: 3,
        needs_one_slot: true,
        scripts_may_publish: true,
        has_subscribe: true,
        closes_on_unknown_command: false,
        max_request_bytes: usize::MAX,
    };
    pub const ELASTICACHE_SERVERLESS: Self = Self { scripts_may_publish: false, ..Self::ENTERPRISE };
    pub const UPSTASH: Self =
        Self { shards: 1, needs_one_slot: false, max_request_bytes: 10_000_000, ..Self::ENTERPRISE };
    pub const ENVOY: Self = Self { needs_one_slot: false, has_subscribe: false, ..Self::ENTERPRISE };
    pub const TWEMPROXY: Self = Self { closes_on_unknown_command: true, ..Self::ENVOY };
}

pub enum Route {
    Shard(usize, Vec<u8>),
    Reply(&'static str),
    Close,
}

/// The hash of each script as the shards know it, by the hash that clients know.
#[derive(Default)]
pub struct Scripts(Mutex<HashMap<Vec<u8>, String>>);

impl Rules {
    pub(super) fn route(&self, frame: &Frame, scripts: &Scripts) -> Route {
        if frame.bytes.len() > self.max_request_bytes {
            return Route::Reply("-ERR max request size exceeded");
        }
        let words = frame.words();
        let keys = match words[0] {
            b"PING" => return Route::Reply("+PONG"),
            b"SELECT" => return Route::Reply("-ERR DB index is out of range"),
            b"EVAL" | b"EVALSHA" => {
                let count: usize = String::from_utf8_lossy(words[2]).parse().unwrap();
                &words[3..3 + count]
            }
            b"DEL" => &words[1..],
            b"GET" | b"HDEL" | b"TYPE" => &words[1..2],
            b"PUBLISH" | b"SUBSCRIBE" if self.has_subscribe => &words[1..2],
            _ if self.closes_on_unknown_command => return Route::Close,
            _ => return Route::Reply("-ERR unsupported command"),
        };
        let slot = slot_of(keys[0]);
        if self.needs_one_slot && keys.iter().any(|key| slot_of(key) != slot) {
            return Route::Reply("-CROSSSLOT Keys in request don't hash to the same slot");
        }
        let is_restricted = words[0].starts_with(b"EVAL") && !self.scripts_may_publish;
        let bytes = if is_restricted { scripts.without_publish(&words) } else { frame.bytes.clone() };
        Route::Shard(usize::from(slot) % self.shards, bytes)
    }
}

impl Scripts {
    fn without_publish(&self, words: &[&[u8]]) -> Vec<u8> {
        let hash_of = |source: &str| redis::Script::new(source).get_hash().to_owned();
        let mut hashes = self.0.lock().unwrap();
        let script = if words[0] == b"EVAL" {
            let source = String::from_utf8_lossy(words[1]);
            let restricted = format!("{WITHOUT_PUBLISH}{source}");
            hashes.insert(hash_of(&source).into(), hash_of(&restricted));
            restricted
        } else {
            hashes.get(words[1]).cloned().unwrap_or_else(|| hash_of("a script that no shard has"))
        };
        encode(&[&[words[0], script.as_bytes()], &words[2..]].concat())
    }
}

fn slot_of(key: &[u8]) -> u16 {
    let key = String::from_utf8_lossy(key);
    let hash_tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = hash_tag.filter(|tag| !tag.is_empty()).unwrap_or(&key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % 16_384
}
