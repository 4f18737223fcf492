-- Takes a lease that guards no value.
--
-- KEYS: lock
local lock = KEYS[1]
-- waiter: the channel to notify when the current holder's lease ends
local token, lease_ms, waiter = ARGV[1], ARGV[2], ARGV[3]
--
-- Returns: nil if it is taken, else the milliseconds that the holder's lease has left

local holder = try('HGET', lock, 'token')
local remaining = call('PTTL', lock)
if holder and holder ~= token and remaining >= 0 then
  call('HSET', lock, 'w:' .. waiter, 1)
  return remaining
end
clear_unless_hash(lock)
call('HSET', lock, 'token', token)
call('PEXPIRE', lock, lease_ms)
return false
