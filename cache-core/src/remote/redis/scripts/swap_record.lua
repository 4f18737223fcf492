-- Writes a record of the control channel, if it still has the token that was read.
--
-- KEYS: record
local record = KEYS[1]
-- expected: that token, or empty if there was no record. token: the new one
local expected, token, bytes, keep_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
--
-- Returns: whether it was written

local found = string.match(try('GET', record) or '', '^' .. string.rep('%x', 16)) or ''
-- This may be a retry of a swap whose reply was lost.
if found == token then return 1 end
if found ~= expected then return 0 end
-- After a deletion Redis accepts the write even if it is out of memory, which is when an operator needs it.
call('DEL', record)
call('SET', record, token .. bytes, 'PX', keep_ms)
return 1
