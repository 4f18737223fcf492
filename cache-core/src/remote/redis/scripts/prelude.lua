-- Comes before every script.
--
-- When Redis is out of memory it can refuse a script's first write, but no later one. So a script that
-- needs memory makes that write first, and cannot fail half-way.

-- Runs a command, and adds its name to any error. Redis leaves the name out when a permission is missing.
local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    error({ err = reply.err .. ' (in ' .. command .. ')' })
  end
  return reply
end

-- Like `call`, but returns false if another program has overwritten the key with another type.
local function try(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then return false end
    error({ err = reply.err .. ' (in ' .. command .. ')' })
  end
  return reply
end

local function clear_unless_hash(key)
  local kind = call('TYPE', key).ok
  if kind ~= 'hash' and kind ~= 'none' then call('DEL', key) end
end

local function integer(number)
  return string.format('%.0f', number)
end

local function now_ms()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function extend(key, ms)
  if call('PTTL', key) < tonumber(ms) then call('PEXPIRE', key, ms) end
end

-- A state is "version:marks", where marks counts how often the tag or key was marked stale. It is stored
-- with the time of the last mark. Returns both.
local function parse_state(text)
  return string.match(text or '', '^(%x+:%d+):(%d+)$')
end

local function tag_state(key)
  return parse_state(try('GET', key))
end

-- The field of a value's hash that has the key's own state, if an entry has inherited from that key.
-- Release 0.1.0 takes it for a value in a later format, and so deletes it on a removal and on a mark.
local KEY_STATE = 'm:2:dep'

-- Ends a lease, and wakes the pods that wait for it. Returns whether there were any.
local function end_lease(lock)
  local fields = try('HKEYS', lock) or {}
  local digest = string.match(lock, '{(%x+)}')
  local waited = false
  call('DEL', lock)
  for _, field in ipairs(fields) do
    if string.sub(field, 1, 2) == 'w:' then
      waited = true
      -- A waiter also polls, so it does no harm if this user may not publish on its channel.
      redis.pcall('PUBLISH', string.sub(field, 3), digest)
    end
  end
  return waited
end

