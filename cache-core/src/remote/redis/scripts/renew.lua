-- Extends a lease, if it is still this token's.
--
-- KEYS: lock
local lock = KEYS[1]
-- chain: the loads that the holder waits for, or empty
local token, lease_ms, chain = ARGV[1], ARGV[2], ARGV[3]
--
-- Returns: 1 if the lease was still this token's, else 0

if try('HGET', lock, 'token') ~= token then return 0 end
-- Storing the chain fails if Redis is out of memory, and the lease must still be renewed then.
if chain == '' then call('HDEL', lock, 'chain') else redis.pcall('HSET', lock, 'chain', chain) end
return call('PEXPIRE', lock, lease_ms)
