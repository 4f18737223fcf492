-- Extends each lease that is still its token's.
--
-- KEYS: the locks
-- ARGV: three for each lock. They are the token, the length of the lease, and the loads that its holder waits for
--
-- Returns: for each, 1 if the lease was still this token's, else 0

local function renew(lock, token, lease_ms, chain)
  if try('HGET', lock, 'token') ~= token then return 0 end
  -- Storing the chain fails if Redis is out of memory, and the lease must still be renewed then.
  if chain == '' then call('HDEL', lock, 'chain') else redis.pcall('HSET', lock, 'chain', chain) end
  return call('PEXPIRE', lock, lease_ms)
end

local held = {}
for index, lock in ipairs(KEYS) do
  held[index] = renew(lock, ARGV[3 * index - 2], ARGV[3 * index - 1], ARGV[3 * index])
end
return held
