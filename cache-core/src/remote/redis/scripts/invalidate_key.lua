-- Removes a key's values or marks them as stale. A load that is already running can then store its result
-- only as stale, or not at all.
--
-- KEYS: value, lock, and for a mark the history
local value, lock, history = KEYS[1], KEYS[2], KEYS[3]
-- effect: 'remove' or 'stale'
local effect, channel, notice = ARGV[1], ARGV[2], ARGV[3]

local function mark_values()
  local now = now_ms()
  for _, field in ipairs(fields_of(value)) do
    local meta = parse_meta(call('HGET', value, 'm:' .. field))
    if meta then
      mark_stale(meta, now)
      call('HSET', value, 'm:' .. field, format_meta(meta))
    else
      -- This release cannot mark a value in a later format, so it deletes it.
      delete_field(value, field)
    end
  end
end

-- This reaches the entries that have inherited from the key.
local function mark_state()
  local state = try('HGET', value, KEY_STATE)
  if not state then return end
  local marked = add_mark(state, history, call('PTTL', value))
  if marked then call('HSET', value, KEY_STATE, marked) else call('HDEL', value, KEY_STATE) end
end

-- Only a lease with the field 'marked' has a holder that would store its value as stale. Each branch begins
-- with a deletion, after which Redis accepts further writes even if it is out of memory.
if effect == 'stale' and try('HGET', lock, 'marked') then
  call('HDEL', lock, 'marked')
  call('HSET', lock, 'marked', 1)
else
  end_lease(lock)
end

if effect == 'remove' then
  call('DEL', value)
else
  mark_values()
  mark_state()
end
publish(channel, notice)
