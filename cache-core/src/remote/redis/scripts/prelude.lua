-- Comes before every script.
--
-- Redis refuses a script's first write when memory is full, and none after it. So a script that
-- takes memory does that first.

-- Names the command in an error, which Redis does not for a missing right.
local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    error({ err = reply.err .. ' (in ' .. command .. ')' })
  end
  return reply
end

-- For reads of keys that someone else may have overwritten with another type.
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

-- A tag's state is "version:marks". Its key also holds the time of the last mark.
local function tag_state(key)
  return string.match(try('GET', key) or '', '^(%x+:%d+):(%d+)$')
end

-- Ends a lease, and wakes the pods that wait for it. Says whether there were any.
local function end_lease(lock)
  local fields, digest, waited = try('HKEYS', lock) or {}, string.match(lock, '{(%x+)}'), false
  call('DEL', lock)
  for _, field in ipairs(fields) do
    if string.sub(field, 1, 2) == 'w:' then
      waited = true
      -- A waiter also polls, so a channel that this user may not use is no error.
      redis.pcall('PUBLISH', string.sub(field, 3), digest)
    end
  end
  return waited
end

