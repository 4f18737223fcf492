-- Stores a value if its load still has the lease and nothing has invalidated it. Ends the lease.
--
-- KEYS: value, lock, versions, then the tags (not in a Cluster)
local value, lock, versions = KEYS[1], KEYS[2], KEYS[3]
-- format: the number of the format that the bytes are in
-- After these, one argument for each of WINDOWS, in milliseconds from now
local name, leased_field, format, token, bytes, FIRST_WINDOW = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], 6
--
-- Returns: 'stored', 'stale' if a mark came during the load, or 'refused'

local MAX_FIELDS = 8

local field = in_format(format, leased_field)
local lease = try('HMGET', lock, 'token', 'version', 'tags', 'marked', 'name_marks') or {}
if lease[1] ~= token then
  -- This may be a retry of a commit that succeeded and whose reply was lost.
  local earlier = parse_meta(try('HGET', value, 'm:' .. field))
  return earlier and earlier.id == token and 'stored' or 'refused'
end

-- Compare the name and the tags with what they were when the lease was taken.
local tags = {}
for index = 4, #KEYS do tags[index - 3] = tag_state(KEYS[index]) or '' end
local states = #tags > 0 and table.concat(tags, ',') or lease[3]
local version, name_marks = name_state(versions, name)
local is_invalidated = version ~= lease[2] or versions_in(states) ~= versions_in(lease[3])
local is_marked = states ~= lease[3] or lease[4] == '1' or name_marks ~= (tonumber(lease[5]) or 0)

local now = now_ms()
local meta = { id = token, version = lease[2], tags = lease[3] }
for index, window in ipairs(WINDOWS) do meta[window] = now + ARGV[FIRST_WINDOW + index - 1] end
if is_marked then mark_stale(meta, now) end
if is_invalidated or end_of(meta) <= now then
  end_lease(lock)
  return 'refused'
end

clear_unless_hash(value)
call('HSET', value, 'd:' .. field, bytes, 'm:' .. field, format_meta(meta))
call('HDEL', value, 'b:' .. field, 'n:' .. field)
if lease[5] then call('HSET', value, 'n:' .. field, lease[5]) end
local keep_ms = integer(end_of(meta) - now)
extend(value, keep_ms)
for index = 3, #KEYS do extend(KEYS[index], keep_ms) end

-- Each version of the application has its own field, and the hash does not expire while any of them
-- writes to it. So delete the other fields that have expired, and any beyond MAX_FIELDS. This field in the
-- other format is deleted too, since it has the older value. Fields of unknown formats are left alone.
local others = {}
for _, other in ipairs(fields_of(value)) do
  if other ~= field and string.match(other, '^[12]:') then
    local other_meta = in_format(format, other) ~= field and parse_meta(call('HGET', value, 'm:' .. other))
    others[#others + 1] = { field = other, ends = other_meta and end_of(other_meta) or 0 }
  end
end
table.sort(others, function(a, b) return a.ends > b.ends end)
for rank, other in ipairs(others) do
  if other.ends <= now or rank >= MAX_FIELDS then delete_field(value, other.field) end
end

end_lease(lock)
return is_marked and 'stale' or 'stored'
