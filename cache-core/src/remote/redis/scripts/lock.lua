-- Takes a lease that guards no value.
--
-- KEYS: lock
local lock = KEYS[1]
-- waiter: the channel to wake when another's lease ends
local token, lease_ms, waiter = ARGV[1], ARGV[2], ARGV[3]
--
-- Returns: nil if it is taken, else the milliseconds that another's lease has left

local holder, remaining = try('HGET', lock, 'token'), call('PTTL', lock)
if holder and holder ~= token and remaining >= 0 then
  call('HSET', lock, 'w:' .. waiter, 1)
  return remaining
end
clear_unless_hash(lock)
call('HSET', lock, 'token', token)
call('PEXPIRE', lock, lease_ms)
return false
