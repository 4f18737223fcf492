-- Reads the position that a pod has noted on this shard, and raises it if it is as the pod expects.
--
-- The hash has a field for each pod, with "position time". Its field 'origin' says when the hash was made, and
-- whether the shard may then have held values from an older copy: "time 1" or "time 0".
--
-- KEYS: timeline
local timeline = KEYS[1]
-- may_be_old: the last word of the origin if there is none, or empty to make none
local pod, may_be_old = ARGV[1], ARGV[2]
-- position: the one to note, or empty to note none
-- expected_origin: if it is not empty, the origin must be this, and the pod's position at least `expected`
local position, expected_origin, expected = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
--
-- Returns: the origin or nil, the pod's position before this call or nil, and the time

local KEEP_MS, RENEW_MS, SWEEP_MS = 86400000, 60000, 3600000

local now = now_ms()

local function parse(text)
  local number, at = string.match(text or '', '^(%d+) (%d+)$')
  return tonumber(number), tonumber(at)
end

local function write(field, text) set_field(timeline, field, text, KEEP_MS) end

local function forget_pods_that_are_gone()
  if math.abs(now - (tonumber(call('HGET', timeline, 'swept')) or 0)) < SWEEP_MS then return end
  for _, field in ipairs(call('HKEYS', timeline)) do
    local _, at = parse(call('HGET', timeline, field))
    if field ~= 'origin' and math.abs(now - (at or 0)) > KEEP_MS then call('HDEL', timeline, field) end
  end
  write('swept', integer(now))
end

local fields = try('HMGET', timeline, 'origin', pod) or {}
local origin = string.match(fields[1] or '', '^%d+ [01]$')
local found, noted_at = parse(origin and fields[2])
if not origin then
  if may_be_old == '' then return { false, false, now } end
  origin = integer(now) .. ' ' .. may_be_old
  call('DEL', timeline)
  write('origin', origin)
end

local is_expected = expected_origin == '' or (origin == expected_origin and found and found >= expected)
if position and is_expected and (not found or position > found or math.abs(now - noted_at) > RENEW_MS) then
  -- A call that was held up in an earlier connection must not lower it.
  write(pod, integer(math.max(position, found or 0)) .. ' ' .. integer(now))
  if not found then forget_pods_that_are_gone() end
end
return { origin, found or false, now }
