-- Moves a feed's cursor, unless it has changed since it was read.
--
-- KEYS: cursor
local cursor = KEYS[1]
-- expected: the position that was read, or empty if there was none
local expected, position, keep_ms = ARGV[1], ARGV[2], ARGV[3]

if (try('GET', cursor) or '') ~= expected then return end
-- If Redis is out of memory, it accepts the SET only because the script has already written.
call('PEXPIRE', cursor, keep_ms)
call('SET', cursor, position, 'PX', keep_ms)
