-- Extends a lease, if it is still this token's.
--
-- KEYS: lock
local lock = KEYS[1]
-- chain: the loads that the holder waits for, or empty
local token, lease_ms, chain = ARGV[1], ARGV[2], ARGV[3]
--
-- Returns: 1 if it was

if try('HGET', lock, 'token') ~= token then return 0 end
-- A full Redis refuses to store the chain, and the lease must be renewed all the same.
if chain == '' then call('HDEL', lock, 'chain') else redis.pcall('HSET', lock, 'chain', chain) end
return call('PEXPIRE', lock, lease_ms)
