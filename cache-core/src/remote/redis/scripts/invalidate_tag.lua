-- Removes a tag's version, or counts a mark against it.
--
-- KEYS: tag
local tag = KEYS[1]
-- effect: 'remove' or 'stale'
local effect, channel, notice = ARGV[1], ARGV[2], ARGV[3]

local version, marks = string.match(tag_state(tag) or '', '^(%x+):(%d+)$')
local remaining = call('PTTL', tag)
-- Also when marking: after a first write that frees memory, a full Redis accepts the next.
call('DEL', tag)
if effect == 'stale' and version and remaining > 0 then
  call('SET', tag, version .. ':' .. integer(marks + 1) .. ':' .. integer(now_ms()), 'PX', integer(remaining))
end
call('PUBLISH', channel, notice)
