-- Reads a tag in a Cluster, where an entry's script cannot reach it because it is in another slot.
--
-- KEYS: tag
local tag = KEYS[1]
-- token: the version to give it if it has none, or empty. keep_ms: how long it must last
local token, keep_ms = ARGV[1], ARGV[2]
--
-- Returns: its state, and how long ago it was marked

local state, marked_at = tag_state(tag)
if state then
  extend(tag, keep_ms)
  return { state, now_ms() - marked_at }
end
-- This fails if Redis is out of memory. The state is then empty, so no value matches it and no load commits.
if token ~= '' and redis.pcall('SET', tag, token .. ':0:0', 'PX', keep_ms).ok then return { token .. ':0', 0 } end
return { '', 0 }
