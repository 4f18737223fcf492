-- Comes before the scripts that make or date marks.
--
-- An entry's stale window counts from the first mark after it was stored, and a state has only the time
-- of the last. So from the second mark on, the earlier ones are kept in a key of their own:
--
--   version number:time number:time ...
--
-- Each pair is a run of marks: the number of its last, and the time of its first.

local MAX_RUNS = 64

local function read_runs(history, version)
  local text = try('GET', history) or ''
  local runs = {}
  if string.match(text, '^%x+') == version then
    for last, at in string.gmatch(text, ' (%d+):(%d+)') do runs[#runs + 1] = { last = last + 0, at = at + 0 } end
  end
  return runs
end

-- Merges the two runs that together cover the smallest share of their age. That can shorten a stale
-- window, and never lengthens one.
local function merge_cheapest(runs, now)
  local cheapest, least = 1, math.huge
  for index = 1, #runs - 2 do
    local cost = (runs[index + 2].at - runs[index].at) / math.max(now - runs[index].at + 1, 1)
    if cost < least then cheapest, least = index, cost end
  end
  runs[cheapest].last = table.remove(runs, cheapest + 1).last
end

local function remember_mark(history, version, number, at, keep_ms)
  local runs = read_runs(history, version)
  local previous = runs[#runs] or { last = 0, at = 0 }
  -- The history misses marks if it was evicted, or its slot was moving. Those came after the last run.
  if previous.last < number - 1 then runs[#runs + 1] = { last = number - 1, at = previous.at } end
  runs[#runs + 1] = { last = number, at = at }
  while #runs > MAX_RUNS do merge_cheapest(runs, at) end
  local parts = { version }
  for _, run in ipairs(runs) do parts[#parts + 1] = integer(run.last) .. ':' .. integer(run.at) end
  call('SET', history, table.concat(parts, ' '), 'PX', integer(keep_ms))
end

-- Takes the stored text of a state, and returns it with one more mark. Returns nothing if it is malformed.
local function add_mark(text, history, keep_ms)
  local version, marks, marked_at = string.match(text or '', '^(%x+):(%d+):(%d+)$')
  if not version or keep_ms <= 0 then return nil end
  if history and marks + 0 > 0 then remember_mark(history, version, marks + 0, marked_at + 0, keep_ms) end
  return version .. ':' .. integer(marks + 1) .. ':' .. integer(now_ms())
end

