-- Comes before the scripts that touch a value's hash.
--
-- For each field, the hash has its bytes under 'd:', its metadata under 'm:' and its back-off under 'b:'.
-- If its name had been marked before its load, 'n:' has the count of those marks.
-- A field begins with the number of its format.

local WINDOWS = { 'born', 'refresh', 'fresh', 'stale', 'if_error', 'kept' }

local function parse_meta(text)
  local id, born, refresh, fresh, stale, if_error, kept, version, tags =
    string.match(text or '', '^(%x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%x+) (.*)$')
  if not id or #id ~= 32 or math.max(#born, #refresh, #fresh, #stale, #if_error, #kept) > 14 then return nil end
  return {
    id = id, version = version, tags = tags,
    born = born + 0, refresh = refresh + 0, fresh = fresh + 0, stale = stale + 0, if_error = if_error + 0, kept = kept + 0,
  }
end

local function format_meta(meta)
  local parts = { meta.id }
  for _, window in ipairs(WINDOWS) do parts[#parts + 1] = integer(meta[window]) end
  return table.concat(parts, ' ') .. ' ' .. meta.version .. ' ' .. meta.tags
end

local function end_of(meta)
  return math.max(meta.fresh, meta.stale, meta.if_error, meta.kept)
end

-- Ends the value's freshness at the time `mark`, and moves the stale windows back to start there.
local function mark_stale(meta, mark)
  mark = math.max(mark, meta.born)
  local cut = meta.fresh - mark
  if cut > 0 then
    meta.refresh, meta.fresh = math.min(meta.refresh, mark), mark
    meta.stale, meta.if_error = math.max(meta.stale - cut, 0), math.max(meta.if_error - cut, 0)
  end
end

local function fields_of(value)
  local fields = {}
  for _, name in ipairs(try('HKEYS', value) or {}) do
    if string.sub(name, 1, 2) == 'm:' and name ~= KEY_STATE then fields[#fields + 1] = string.sub(name, 3) end
  end
  return fields
end

local function in_format(number, field)
  return number .. string.sub(field, 2)
end

-- Only its load knows whether a value has late tags, so a field of format 1 may be stored in format 2.
-- Returns the field that is in use, its metadata and its back-off.
local function find_value(value, field)
  local newer = in_format('2', field)
  local found = try('HMGET', value, 'm:' .. newer, 'b:' .. newer, 'm:' .. field, 'b:' .. field) or {}
  if found[1] then return newer, found[1], found[2] end
  return field, found[3], found[4]
end

local function delete_field(value, field)
  call('HDEL', value, 'm:' .. field, 'd:' .. field, 'b:' .. field, 'n:' .. field)
end

-- Takes the counts of marks out of a list of states.
local function versions_in(states)
  return (string.gsub(states or '', ':%d+', ''))
end

local function parse_backoff(text)
  local failures, retry_at = string.match(text or '', '^(%d+) (%d+)$')
  return tonumber(failures or 0), tonumber(retry_at or 0)
end

