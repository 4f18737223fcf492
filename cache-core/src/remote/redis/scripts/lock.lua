-- Takes a lease that guards no value. Pods that wait for it get it in the order in which they first asked.
--
-- KEYS: lock, queue
local lock, queue = KEYS[1], KEYS[2]
-- waiter: the channel to notify when the current holder's lease ends
-- patience_ms: how long this pod keeps its place in the queue unless it asks again
local token, lease_ms, waiter, patience_ms = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
--
-- Returns: nil if it is taken, else the milliseconds after which to ask again

-- How long a free lock is kept for the first in the queue, which may have died or given up.
local TURN_MS = 250
local LONGEST_PATIENCE_MS = 5000

local now = now_ms()

-- The queue has a field for each waiter, with its ticket and the time at which it loses its place.
local function read_queue()
  local places = {}
  for _, field in ipairs(try('HKEYS', queue) or {}) do
    local ticket, ends = string.match(call('HGET', queue, field), '^(%d+) (%d+)$')
    local left = ticket and ends - now or 0
    if left > 0 and left <= LONGEST_PATIENCE_MS then
      places[#places + 1] = { waiter = field, ticket = ticket + 0, left = left }
    else
      call('HDEL', queue, field)
    end
  end
  table.sort(places, function(a, b) return a.ticket < b.ticket end)
  return places
end

local function write_place(place)
  clear_unless_hash(queue)
  call('HSET', queue, place.waiter, integer(place.ticket) .. ' ' .. integer(now + place.left))
  call('PEXPIRE', queue, LONGEST_PATIENCE_MS)
end

local function join_queue(places)
  local ticket = #places > 0 and places[#places].ticket + 1 or 1
  for _, place in ipairs(places) do
    if place.waiter == waiter then ticket = place.ticket end
  end
  if patience_ms > 0 then write_place({ waiter = waiter, ticket = ticket, left = patience_ms }) end
end

local places = read_queue()
local lease = try('HMGET', lock, 'token', 'length') or {}
local holder = lease[1]
local remaining = call('PTTL', lock)
if holder and holder ~= token and remaining >= 0 then
  -- Redis's clock has gone back, which must not lengthen the lease of a holder that died.
  if remaining > (tonumber(lease[2]) or remaining) then
    remaining = tonumber(lease[2])
    call('PEXPIRE', lock, lease[2])
  end
  call('HSET', lock, 'w:' .. waiter, 1)
  join_queue(places)
  return remaining
end

local first = places[1]
if first and first.waiter ~= waiter and holder ~= token then
  first.left = math.min(first.left, TURN_MS)
  write_place(first)
  join_queue(places)
  return first.left
end

clear_unless_hash(lock)
call('HSET', lock, 'token', token, 'length', lease_ms)
call('PEXPIRE', lock, lease_ms)
for _, place in ipairs(places) do
  if place.waiter == waiter then call('HDEL', queue, waiter) else call('HSET', lock, 'w:' .. place.waiter, 1) end
end
return false
