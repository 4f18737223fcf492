-- Comes before the scripts that read or mark a name's state.
--
-- Beside each name's version, the hash has "count:time of the last" for the marks of a name, and for those of
-- the whole namespace. Their fields begin with a byte that no name has, since it is not UTF-8.

local NAMESPACE_MARKS, NAME_MARKS = '\255', '\254'

local function parse_marks(text)
  local count, at = string.match(text or '', '^(%d+):(%d+)$')
  return tonumber(count or 0), tonumber(at or 0)
end

-- Returns the name's version, how often it has been marked, and when it last was.
local function name_state(versions, name)
  local found = try('HMGET', versions, name, NAME_MARKS .. name, NAMESPACE_MARKS) or {}
  local version = string.match(found[1] or '', '^%x+$')
  if not found[2] and not found[3] then return version, 0, 0 end
  local own_count, own_at = parse_marks(found[2])
  local all_count, all_at = parse_marks(found[3])
  return version, own_count + all_count, math.max(own_at, all_at)
end

