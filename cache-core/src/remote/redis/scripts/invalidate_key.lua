-- Removes a key's values or marks them as stale. It also ends the lease, so that a load which is
-- already running cannot store its result.
--
-- KEYS: value, lock
local value, lock = KEYS[1], KEYS[2]
-- effect: 'remove' or 'stale'
local effect, channel, notice = ARGV[1], ARGV[2], ARGV[3]

end_lease(lock)
if effect == 'remove' then
  call('DEL', value)
else
  local now = now_ms()
  for _, field in ipairs(fields_of(value)) do
    local meta = parse_meta(call('HGET', value, 'm:' .. field))
    if meta then
      mark_stale(meta, now)
      call('HSET', value, 'm:' .. field, format_meta(meta))
    else
      -- This release cannot mark a value in a later format, so it deletes it.
      call('HDEL', value, 'm:' .. field, 'd:' .. field, 'b:' .. field)
    end
  end
end
call('PUBLISH', channel, notice)
