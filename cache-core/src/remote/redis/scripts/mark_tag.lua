-- Marks a tag as stale, by raising its count of marks.
--
-- KEYS: tag, then its history if that can be reached
local tag, history = KEYS[1], KEYS[2]
local channel, notice = ARGV[1], ARGV[2]

local remaining = call('PTTL', tag)
if remaining > 0 then
  -- If Redis is out of memory, it accepts the writes below only because the script has already written.
  -- Deleting the tag would not do: while its slot moves, it could not be made again.
  call('PEXPIRE', tag, integer(remaining))
end
local marked = add_mark(try('GET', tag), history, remaining)
if marked then call('SET', tag, marked, 'PX', integer(remaining)) else call('DEL', tag) end
publish(channel, notice)
