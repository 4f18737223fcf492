-- Ends a lease without a value, if it is still this token's.
--
-- KEYS: value, lock, outcome
local value, lock, outcome = KEYS[1], KEYS[2], KEYS[3]
-- field: the field whose load failed or gave nothing to store, or empty
local token, field, first_backoff_ms, longest_backoff_ms = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
--
-- Returns: 1 if the lease was still this token's, else 0

local OUTCOME_MS = 5000

if try('HGET', lock, 'token') ~= token then return 0 end
local waited = end_lease(lock)
if field == '' then return 1 end

-- Tell the waiters that this load left no value, and make background refreshes of the old value back off.
if waited then call('SET', outcome, token, 'PX', OUTCOME_MS) end
local stored_field, meta, backoff = find_value(value, field)
if meta then
  local failures = math.min(parse_backoff(backoff), 16)
  local pause = math.min(first_backoff_ms * 2 ^ failures, longest_backoff_ms)
  call('HSET', value, 'b:' .. stored_field, integer(failures + 1) .. ' ' .. integer(now_ms() + pause))
end
return 1
