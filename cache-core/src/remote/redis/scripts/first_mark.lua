-- Dates the first mark after an entry was stored, when there have been several.
--
-- KEYS: history
local history = KEYS[1]
-- The version and the count of marks that the entry was stored with
local version, marks = ARGV[1], tonumber(ARGV[2])
--
-- Returns: how long ago it came, at most

for _, run in ipairs(read_runs(history, version)) do
  if run.last > marks then return now_ms() - run.at end
end
return now_ms()
