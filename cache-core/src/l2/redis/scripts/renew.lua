-- Extends a lease, if it is still this token's.
--
-- KEYS: lock
local lock = KEYS[1]
local token, lease_ms = ARGV[1], ARGV[2]
--
-- Returns: 1 if it was

if try('HGET', lock, 'token') ~= token then return 0 end
return call('PEXPIRE', lock, lease_ms)
