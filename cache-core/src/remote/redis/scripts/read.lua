-- Returns the value if it is good enough, else takes the lease, else says who has it.
--
-- KEYS: value, lock, outcome, versions, then the tags (not in a Cluster)
local value, lock, outcome, versions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- want: 'refresh', 'fresh' or 'stale', the window that must not have ended; 'background'; 'replace'
local name, field, want = ARGV[1], ARGV[2], ARGV[3]
-- token: empty only looks. keep_ms: how long versions must last for the load to commit
local token, lease_ms, keep_ms = ARGV[4], ARGV[5], ARGV[6]
-- waiter: the channel to wake, or empty. ignored: the id of a value to ignore
local waiter, ignored, max_bytes = ARGV[7], ARGV[8], tonumber(ARGV[9])
-- For 'replace'
local channel, notice = ARGV[10], ARGV[11]
-- In a Cluster: the value and lease that disagreed with an earlier snapshot of the tags,
-- then for each tag its state and how long ago it was marked
local doubted_value, doubted_lease, FIRST_TAG = ARGV[12], ARGV[13], 14
--
-- Returns: next, its details, then the value's id with its remaining windows, and its bytes

local now = now_ms()
local version = string.match(try('HGET', versions, name) or '', '^%x+$')
local tags, marked_at, is_snapshot = {}, {}, #ARGV >= FIRST_TAG
for index = 5, #KEYS do
  local state, at = tag_state(KEYS[index])
  tags[index - 4], marked_at[index - 4] = state or '', tonumber(at)
end
for index = FIRST_TAG, #ARGV, 2 do
  tags[#tags + 1] = ARGV[index]
  marked_at[#tags] = now - ARGV[index + 1]
end

-- Whether the tags still have the versions that the value cites. Applies their marks.
local function check_tags(meta)
  local index = 0
  for cited, cited_marks in string.gmatch(meta.tags, '(%x+):(%d+)') do
    index = index + 1
    local current, marks = string.match(tags[index] or '', '^(%x+):(%d+)$')
    if current ~= cited then return false end
    if tonumber(marks) > tonumber(cited_marks) then mark_stale(meta, marked_at[index]) end
  end
  return index == #tags
end

local function stored(meta)
  if not meta then return false, false end
  local head = {
    meta.id, meta.born - now, meta.refresh - now, meta.fresh - now, meta.stale - now, meta.if_error - now, meta.kept - now,
  }
  return head, call('HSTRLEN', value, 'd:' .. field) <= max_bytes and call('HGET', value, 'd:' .. field) or ''
end

local meta, backoff, disagreeing_value
if want == 'replace' then
  call('DEL', value)
  end_lease(lock)
  call('PUBLISH', channel, notice)
else
  local found = try('HMGET', value, 'm:' .. field, 'b:' .. field) or {}
  meta, backoff = parse_meta(found[1]), found[2]
  if meta and (meta.id == ignored or meta.version ~= version) then
    meta = nil
  elseif meta and not check_tags(meta) then
    meta, disagreeing_value = nil, meta.id
  elseif meta and end_of(meta) <= now then
    meta = nil
  end
  if meta and now < math.max(meta[want == 'background' and 'refresh' or want], want == 'stale' and meta.fresh or 0) then
    return { 'serve', {}, stored(meta) }
  end
end
if want == 'background' then
  local _, over_at = parse_backoff(backoff)
  if meta and over_at > now then return { 'back-off', { integer(over_at - now) }, false, false } end
  meta = nil
end

local lease = try('HMGET', lock, 'token', 'field', 'version', 'tags', 'chain') or {}
local holder, remaining, disagreeing_lease = lease[1], call('PTTL', lock), nil
if not holder or #holder ~= 32 or not string.match(holder, '^%x+$') or remaining < 0 or lease[3] ~= version then
  holder = nil
elseif lease[2] == field and lease[4] ~= table.concat(tags, ',') then
  holder, disagreeing_lease = nil, holder
end

-- A snapshot may be older than what it disagrees with. Only one taken after seeing that is proof.
if is_snapshot and ((disagreeing_value or doubted_value) ~= doubted_value or (disagreeing_lease or doubted_lease) ~= doubted_lease) then
  return { 'doubt', { disagreeing_value or '', disagreeing_lease or '' }, false, false }
end

if holder and holder ~= token then
  -- A full Redis refuses this, and the waiter then polls.
  if waiter ~= '' then redis.pcall('HSET', lock, 'w:' .. waiter, 1) end
  return { 'wait', { holder, integer(remaining), try('GET', outcome) or '', lease[5] or '' }, stored(meta) }
end
if token == '' then return { 'vacant', {}, stored(meta) } end

if not holder and remaining ~= -2 then end_lease(lock) end
local new_tags = {}
for index = 5, #KEYS do
  if tags[index - 4] == '' then tags[index - 4], new_tags[index] = token .. ':0', true end
end
local is_taken, refusal =
  pcall(call, 'HSET', lock, 'token', token, 'field', field, 'version', version or token, 'tags', table.concat(tags, ','))
if not is_taken then
  -- A full Redis grants no lease, but its old value can still stand in.
  local reason = refusal.err or refusal
  if meta and string.sub(reason, 1, 3) == 'OOM' then return { 'refused', { reason }, stored(meta) } end
  error({ err = reason })
end
call('PEXPIRE', lock, lease_ms)
if not version then
  clear_unless_hash(versions)
  call('HSET', versions, name, token)
end
extend(versions, keep_ms)
for index = 5, #KEYS do
  if new_tags[index] then call('SET', KEYS[index], token .. ':0:0', 'PX', keep_ms) else extend(KEYS[index], keep_ms) end
end
return { 'load', tags, stored(meta) }
