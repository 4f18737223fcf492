-- Marks one name as stale, or all.
--
-- KEYS: versions
local versions = KEYS[1]
-- scope: 'name' or 'namespace'. Only the last slot's call has a channel and a notice.
local scope, name, channel, notice = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local remaining = call('PTTL', versions)
if remaining > 0 then
  -- If Redis is out of memory, it accepts the write below only because the script has already written.
  call('PEXPIRE', versions, integer(remaining))
  local field = scope == 'name' and NAME_MARKS .. name or NAMESPACE_MARKS
  local count = parse_marks(try('HGET', versions, field))
  try('HSET', versions, field, integer(count + 1) .. ':' .. integer(now_ms()))
end
if channel then publish(channel, notice) end
