-- Reads the states of tags, keys and names that an entry's own script cannot reach: those that it cites,
-- and in a Cluster all its tags.
--
-- KEYS: for each, the tag, the key's value hash, or the hash of the names' versions
-- token: the version to give those that have none, or empty. keep_ms: how long they must last, or 0
-- Then for each: 't' for a tag, 'k' for a key, or 'n' and then the name
local token, keep_ms, FIRST_KIND = ARGV[1], ARGV[2], 3
--
-- Returns: for each, its state or nothing, and how long ago it was last marked

local function read(key, kind)
  if kind == 't' then return tag_state(key) end
  if kind == 'k' then return parse_state(try('HGET', key, KEY_STATE)) end
  local version, marks, marked_at = name_state(key, string.sub(kind, 2))
  return version and version .. ':' .. integer(marks), marked_at
end

local function create(key, kind)
  if kind == 't' then return call('SET', key, token .. ':0:0', 'PX', keep_ms) end
  clear_unless_hash(key)
  if kind == 'k' then call('HSET', key, KEY_STATE, token .. ':0:0') else call('HSET', key, string.sub(kind, 2), token) end
end

local now = now_ms()
local states = {}
for index, key in ipairs(KEYS) do
  local kind = ARGV[FIRST_KIND + index - 1]
  local state, marked_at = read(key, kind)
  -- Creating it fails if Redis is out of memory. No value matches an empty state, and no load commits.
  if not state and token ~= '' and pcall(create, key, kind) then state, marked_at = read(key, kind) end
  if state and keep_ms ~= '0' then extend(key, keep_ms) end
  states[index] = { state or '', state and now - marked_at or 0 }
end
return states
