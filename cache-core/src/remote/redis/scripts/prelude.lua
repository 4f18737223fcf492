-- Comes before every script, after a line that sets CALLER_PUBLISHES.
--
-- When Redis is out of memory it can refuse a script's first write, but no later one. So a script that
-- needs memory makes that write first, and cannot fail half-way.

-- Raises a command's error, and adds its name. Redis leaves that out when a permission is missing.
local function fail(command, text)
  -- Redis 6.2 puts the script's position before the error's code.
  local from_code = string.match(text, '^@user_script: %d+: %-?(.*)$') or text
  error({ err = from_code .. ' (in ' .. command .. ')' })
end

local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then fail(command, reply.err) end
  return reply
end

-- Like `call`, but returns false if another program has overwritten the key with another type.
local function try(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then return false end
    fail(command, reply.err)
  end
  return reply
end

-- Some services refuse PUBLISH in a script. There the messages go back to the caller, which sends them.
local messages = {}
local function publish(channel, message)
  if not CALLER_PUBLISHES then return call('PUBLISH', channel, message) end
  messages[#messages + 1] = { channel, message }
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
      pcall(publish, string.sub(field, 3), digest)
    end
  end
  return waited
end

