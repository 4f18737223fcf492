-- Returns the value if it is good enough, else takes the lease, else says who has it.
--
-- KEYS: value, lock, outcome, versions, then the tags (not in a Cluster)
local value, lock, outcome, versions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- want: 'refresh', 'fresh' or 'stale' names the deadline that the value must not have passed.
--   'background' is a background refresh. 'replace' invalidates the key before taking its lease.
local name, field, want = ARGV[1], ARGV[2], ARGV[3]
-- token: the token for the lease, or empty to read without taking it
-- keep_ms: how long the versions of the name and tags must last for the load to commit
local token, lease_ms, keep_ms = ARGV[4], ARGV[5], ARGV[6]
-- waiter: the channel to notify when another load's lease ends, or empty
-- ignored: the id of a value to treat as absent
local waiter, ignored, max_bytes = ARGV[7], ARGV[8], tonumber(ARGV[9])
-- Only for 'replace': where to publish the invalidation, and its text
local channel, notice = ARGV[10], ARGV[11]
-- In a Cluster: the ids of the value and lease that did not match the previous snapshot of the tags,
-- then the new snapshot: for each tag, its state and how long ago it was marked stale
local rechecked_value, rechecked_lease, FIRST_TAG = ARGV[12], ARGV[13], 14
--
-- Returns: the next step, its details, then the value's id with its remaining windows, and its bytes

-- Read the current versions of the name and the tags.
local now = now_ms()
local version = string.match(try('HGET', versions, name) or '', '^%x+$')
local tags = {}
local marked_at = {}
local is_snapshot = #ARGV >= FIRST_TAG
for index = 5, #KEYS do
  local state, at = tag_state(KEYS[index])
  tags[index - 4] = state or ''
  marked_at[index - 4] = tonumber(at)
end
for index = FIRST_TAG, #ARGV, 2 do
  tags[#tags + 1] = ARGV[index]
  marked_at[#tags] = now - ARGV[index + 1]
end

-- Returns whether the tags still have the versions that the value was stored with. If a tag has been
-- marked stale since then, this marks `meta` stale too.
local function check_tags(meta)
  local index = 0
  for stored_version, stored_marks in string.gmatch(meta.tags, '(%x+):(%d+)') do
    index = index + 1
    local current, marks = string.match(tags[index] or '', '^(%x+):(%d+)$')
    if current ~= stored_version then return false end
    if tonumber(marks) > tonumber(stored_marks) then mark_stale(meta, marked_at[index]) end
  end
  return index == #tags
end

-- Returns the last two items of the reply. A value over the size limit is returned with no bytes.
local function stored(meta)
  if not meta then return false, false end
  local header = {
    meta.id, meta.born - now, meta.refresh - now, meta.fresh - now, meta.stale - now, meta.if_error - now, meta.kept - now,
  }
  return header, call('HSTRLEN', value, 'd:' .. field) <= max_bytes and call('HGET', value, 'd:' .. field) or ''
end

-- Serve the stored value if it is valid and recent enough.
local meta, backoff, mismatched_value
if want == 'replace' then
  call('DEL', value)
  end_lease(lock)
  call('PUBLISH', channel, notice)
else
  local found = try('HMGET', value, 'm:' .. field, 'b:' .. field) or {}
  meta = parse_meta(found[1])
  backoff = found[2]
  if meta and (meta.id == ignored or meta.version ~= version) then
    meta = nil
  elseif meta and not check_tags(meta) then
    mismatched_value = meta.id
    meta = nil
  elseif meta and end_of(meta) <= now then
    meta = nil
  end
  if meta and now < math.max(meta[want == 'background' and 'refresh' or want], want == 'stale' and meta.fresh or 0) then
    return { 'serve', {}, stored(meta) }
  end
end
if want == 'background' then
  local _, retry_at = parse_backoff(backoff)
  if meta and retry_at > now then return { 'back-off', { integer(retry_at - now) }, false, false } end
  meta = nil
end

-- Find who holds the lease. A lease that is malformed, or older than an invalidation, does not count.
local lease = try('HMGET', lock, 'token', 'field', 'version', 'tags', 'chain') or {}
local holder = lease[1]
local remaining = call('PTTL', lock)
local mismatched_lease
if not holder or #holder ~= 32 or not string.match(holder, '^%x+$') or remaining < 0 or lease[3] ~= version then
  holder = nil
elseif lease[2] == field and lease[4] ~= table.concat(tags, ',') then
  mismatched_lease = holder
  holder = nil
end

-- A value or lease that does not match the snapshot may just be newer than it. Ask for another snapshot,
-- and treat it as invalidated only if the same value or lease does not match that one either.
if is_snapshot and ((mismatched_value or rechecked_value) ~= rechecked_value or (mismatched_lease or rechecked_lease) ~= rechecked_lease) then
  return { 'recheck', { mismatched_value or '', mismatched_lease or '' }, false, false }
end

if holder and holder ~= token then
  -- If Redis is out of memory this fails, and the waiter finds out by polling.
  if waiter ~= '' then redis.pcall('HSET', lock, 'w:' .. waiter, 1) end
  return { 'wait', { holder, integer(remaining), try('GET', outcome) or '', lease[5] or '' }, stored(meta) }
end
if token == '' then return { 'unleased', {}, stored(meta) } end

-- Take the lease, after ending any that no longer counts. A name or tag that has no version gets the
-- token as its version.
if not holder and remaining ~= -2 then end_lease(lock) end
local new_tags = {}
for index = 5, #KEYS do
  if tags[index - 4] == '' then
    tags[index - 4] = token .. ':0'
    new_tags[index] = true
  end
end
local is_taken, refusal =
  pcall(call, 'HSET', lock, 'token', token, 'field', field, 'version', version or token, 'tags', table.concat(tags, ','))
if not is_taken then
  -- Redis cannot grant a lease when it is out of memory, but the old value is still a useful fallback.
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
