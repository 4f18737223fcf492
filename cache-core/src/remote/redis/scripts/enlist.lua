-- Keeps a pod on the roster for a time. Zero takes it off.
local pod, name, time = ARGV[3], ARGV[4], tonumber(ARGV[5])

-- A fleet that never calls the roll is rid of its ended pods here.
if not call('HGET', roster, pod) then sweep() end
write(pod, integer(now + time) .. ' ' .. name)
