-- Comes before the scripts that use the roster.
--
-- The roster is a hash with a field for each pod, which has "until name". Its field 'made' has "id time".
--
-- KEYS: the roster
local roster = KEYS[1]
-- new_id: for the roster, if there is none
-- longest: a place that ends further ahead than this is from before the clock went back
local new_id, longest = ARGV[1], tonumber(ARGV[2])

local KEEP_MS, FIELDS_AT_ONCE = 86400000, 1000

local now = now_ms()

local function write(field, text) set_field(roster, field, text, KEEP_MS) end

-- Returns each pod and its name, and deletes the places that have ended.
local function sweep()
  local pods, fields = {}, call('HKEYS', roster)
  for first = 1, #fields, FIELDS_AT_ONCE do
    local last = math.min(first + FIELDS_AT_ONCE - 1, #fields)
    for offset, place in ipairs(call('HMGET', roster, unpack(fields, first, last))) do
      local field = fields[first + offset - 1]
      local ends_at, name = string.match(place, '^(%d+) (.*)$')
      local left = (tonumber(ends_at) or 0) - now
      if field ~= 'made' then
        if left > 0 and left <= longest then pods[#pods + 1] = field .. ' ' .. name else call('HDEL', roster, field) end
      end
    end
  end
  return pods
end

local id, made_at = string.match(try('HGET', roster, 'made') or '', '^(%x+) (%d+)$')
if not id then
  id, made_at = new_id, now
  call('DEL', roster)
  write('made', id .. ' ' .. integer(now))
end

