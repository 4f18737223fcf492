-- Stores a value if its load still has the lease and nothing has invalidated it. Ends the lease.
--
-- KEYS: value, lock, versions, then the tags (not in a Cluster)
local value, lock, versions = KEYS[1], KEYS[2], KEYS[3]
-- After these, one argument for each of WINDOWS, in milliseconds from now
local name, field, token, bytes, FIRST_WINDOW = ARGV[1], ARGV[2], ARGV[3], ARGV[4], 5
--
-- Returns: 1 if it is stored, 0 if it is refused

local MAX_FIELDS = 8

local lease = try('HMGET', lock, 'token', 'version', 'tags') or {}
if lease[1] ~= token then
  -- This may be a retry of a commit that succeeded and whose reply was lost.
  local earlier = parse_meta(try('HGET', value, 'm:' .. field))
  return earlier and earlier.id == token and 1 or 0
end

-- Refuse the value if its name or a tag was invalidated during the load.
local tags = {}
for index = 4, #KEYS do tags[index - 3] = tag_state(KEYS[index]) or '' end
if try('HGET', versions, name) ~= lease[2] or (#tags > 0 and table.concat(tags, ',') ~= lease[3]) then
  end_lease(lock)
  return 0
end

local now = now_ms()
local meta = { id = token, version = lease[2], tags = lease[3] }
for index, window in ipairs(WINDOWS) do meta[window] = now + ARGV[FIRST_WINDOW + index - 1] end
clear_unless_hash(value)
call('HSET', value, 'd:' .. field, bytes, 'm:' .. field, format_meta(meta))
call('HDEL', value, 'b:' .. field)
local keep_ms = integer(end_of(meta) - now)
extend(value, keep_ms)
for index = 3, #KEYS do extend(KEYS[index], keep_ms) end

-- Each version of the application has its own field, and the hash does not expire while any of them
-- writes to it. So delete the other fields that have expired, and any beyond MAX_FIELDS.
local others = {}
for _, other in ipairs(fields_of(value)) do
  if other ~= field and string.sub(other, 1, 2) == string.sub(field, 1, 2) then
    local other_meta = parse_meta(call('HGET', value, 'm:' .. other))
    others[#others + 1] = { field = other, ends = other_meta and end_of(other_meta) or 0 }
  end
end
table.sort(others, function(a, b) return a.ends > b.ends end)
for rank, other in ipairs(others) do
  if other.ends <= now or rank >= MAX_FIELDS then
    call('HDEL', value, 'm:' .. other.field, 'd:' .. other.field, 'b:' .. other.field)
  end
end

end_lease(lock)
return 1
