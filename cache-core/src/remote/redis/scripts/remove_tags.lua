-- Removes the versions of some tags.
--
-- KEYS: the tags
-- The notice is empty behind a proxy, where a script may not publish.
local channel, notice = ARGV[1], ARGV[2]

call('DEL', unpack(KEYS))
publish(channel, notice)
