-- Every pod runs this at each heartbeat. It keeps a token, which a flush takes away, and the latest time
-- that Redis's clock has shown. A replica has both after a failover.
--
-- KEYS: generation
local generation = KEYS[1]
-- new_token: the one to use if there is none
local new_token = ARGV[1]
--
-- Returns: the token, and 1 to the one caller that finds that the clock has gone back

local KEEP_MS, STEP_MS = 600000, 500

local now = now_ms()
local token, latest = string.match(try('GET', generation) or '', '^(%x+) (%d+)$')
local passed = token and now - latest
-- However many pods there are, it is written twice a second at most. A replica refuses, which tells
-- the pod that its primary was demoted.
if not token or math.abs(passed) >= STEP_MS then
  -- If Redis is out of memory, it accepts the SET only because the script has already written.
  call('PEXPIRE', generation, KEEP_MS)
  call('SET', generation, (token or new_token) .. ' ' .. integer(now), 'PX', KEEP_MS)
end
return { token or new_token, token and passed <= -STEP_MS and 1 or 0 }
