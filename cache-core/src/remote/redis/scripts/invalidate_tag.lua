-- Removes a tag's version, or marks the tag stale by raising its count of marks.
--
-- KEYS: tag, history
local tag, history = KEYS[1], KEYS[2]
-- effect: 'remove' or 'stale'
local effect, channel, notice = ARGV[1], ARGV[2], ARGV[3]

local state = try('GET', tag)
local remaining = call('PTTL', tag)
-- The tag is deleted even when it is only being marked. If Redis is out of memory, it accepts the writes
-- below only because the script has already written.
call('DEL', tag)
local marked = effect == 'stale' and add_mark(state, history, remaining)
if marked then call('SET', tag, marked, 'PX', integer(remaining)) end
call('PUBLISH', channel, notice)
