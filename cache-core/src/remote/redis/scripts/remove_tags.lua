-- Removes the versions of some tags.
--
-- KEYS: the tags
-- After the channel come the notices to publish there: one for each tag, one for all, or none
local channel, FIRST_NOTICE = ARGV[1], 2

call('DEL', unpack(KEYS))
for index = FIRST_NOTICE, #ARGV do publish(channel, ARGV[index]) end
