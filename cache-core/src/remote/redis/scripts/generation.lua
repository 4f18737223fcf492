-- Returns a token that stays the same until the server's data is flushed.
--
-- KEYS: generation
local generation = KEYS[1]
-- token: the one to use if there is none
local token = ARGV[1]
--
-- Returns: the token, or an empty string if Redis has no memory for one

local KEEP_MS = 600000

local current = try('GET', generation)
if not current then return redis.pcall('SET', generation, token, 'PX', KEEP_MS).ok and token or '' end
-- Every pod calls this at each heartbeat, and most calls need not write.
if call('PTTL', generation) < KEEP_MS / 2 then call('PEXPIRE', generation, KEEP_MS) end
return current
