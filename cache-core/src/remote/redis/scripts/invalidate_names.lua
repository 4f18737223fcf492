-- Removes the version of one name, or of all.
--
-- KEYS: versions
local versions = KEYS[1]
-- scope: 'name' or 'namespace'
local scope, name, channel, notice = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

if scope == 'name' then try('HDEL', versions, name) else call('DEL', versions) end
publish(channel, notice)
