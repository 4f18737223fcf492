-- Removes a tag's version, or marks the tag stale by raising its count of marks.
--
-- KEYS: tag
local tag = KEYS[1]
-- effect: 'remove' or 'stale'
local effect, channel, notice = ARGV[1], ARGV[2], ARGV[3]

local version, marks = string.match(tag_state(tag) or '', '^(%x+):(%d+)$')
local remaining = call('PTTL', tag)
-- The tag is deleted even when it is only being marked. If Redis is out of memory, it accepts the SET
-- below only because the script has already written.
call('DEL', tag)
if effect == 'stale' and version and remaining > 0 then
  call('SET', tag, version .. ':' .. integer(marks + 1) .. ':' .. integer(now_ms()), 'PX', integer(remaining))
end
call('PUBLISH', channel, notice)
