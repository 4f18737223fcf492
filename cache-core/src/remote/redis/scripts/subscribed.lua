-- Tells a pod that is in the middle of an invalidation that its announcement may have been missed.
--
-- KEYS: the latest subscriber
local subscriber, token = KEYS[1], ARGV[1]

local KEEP_MS = 600000

-- If Redis is out of memory, it accepts the SET only because the script has already written.
call('PEXPIRE', subscriber, KEEP_MS)
call('SET', subscriber, token, 'PX', KEEP_MS)
