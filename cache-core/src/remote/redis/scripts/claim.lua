-- Claims the namespace for one way of connecting, or renews that claim.
--
-- KEYS: claim
local claim = KEYS[1]
-- way: the name of the builder's method. keep_ms: how long the claim lasts, or empty only to look
local way, keep_ms = ARGV[1], ARGV[2]
--
-- Returns: the way that had the claim or nil, and the time

local WAYS = { redis = true, redis_cluster = true, redis_proxy = true }

local holder = try('GET', claim)
if not WAYS[holder] then holder = false end
if keep_ms ~= '' and (not holder or holder == way) then
  -- If Redis is out of memory, it accepts the SET only because the script has already written.
  call('PEXPIRE', claim, keep_ms)
  call('SET', claim, way, 'PX', keep_ms)
end
return { holder, now_ms() }
