-- Returns the value if it is good enough, else takes the lease, else says who has it.
--
-- KEYS: value, lock, outcome, versions, then the tags (not in a Cluster)
local value, lock, outcome, versions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- want: 'refresh', 'fresh' or 'stale' names the deadline that the value must not have passed.
--   'background' is a background refresh. 'replace' invalidates the key before taking its lease.
-- takes_marked: whether a stale value or a running load will do even if it has been marked
local name, field, want, takes_marked = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
-- token: the token for the lease, or empty to read without taking it
-- keep_ms: how long the versions of the name and tags must last for the load to commit
-- has_stale_window: whether the load keeps its lease when it is marked
local token, lease_ms, keep_ms, has_stale_window = ARGV[5], ARGV[6], ARGV[7], ARGV[8] == '1'
-- waiter: the channel to notify when another load's lease ends, or empty
-- ignored: the id of a value to treat as absent
-- max_bytes: the largest value that this connection is to carry
local waiter, ignored, max_bytes = ARGV[9], ARGV[10], tonumber(ARGV[11])
-- marked_value: the id of a value to treat as marked, `marked_ago` ms ago
-- dated_value: the id of a value for which the caller has looked up the first of several marks
local marked_value, marked_ago, dated_value = ARGV[12], ARGV[13], ARGV[14]
-- Only for 'replace': where to publish the invalidation, and its text
local channel, notice = ARGV[15], ARGV[16]
-- new_version: the version to give a name or tag that has none
local new_version = ARGV[17]
-- fallback_field: the field to read if there is nothing under `field`, or empty
local fallback_field = ARGV[18]
-- In a Cluster: the ids of the value and lease that did not match the previous snapshot of the tags,
-- then the new snapshot: for each tag, its state and how long ago it was marked stale
local rechecked_value, rechecked_lease, FIRST_TAG = ARGV[19], ARGV[20], 21
--
-- Returns: the next step, its details, then the value's id, remaining windows, format and whether it is
-- marked, and its bytes

-- Read the current versions of the name and the tags.
local now = now_ms()
local version, name_marks, name_marked_at = name_state(versions, name)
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
    local new_marks = marks - stored_marks
    if new_marks > 0 then
      mark_stale(meta, marked_at[index])
      meta.is_marked = true
    end
    if new_marks > 1 then meta.has_earlier_mark = true end
  end
  return index == #tags or string.sub(meta.field, 2) == string.sub(fallback_field, 2)
end

-- Only the time of a name's last mark is known. After several, the stale window counts from the value's birth.
local function check_name_marks(meta)
  local new_marks = name_marks - (tonumber(call('HGET', value, 'n:' .. meta.field)) or 0)
  if new_marks ~= 0 then
    mark_stale(meta, new_marks == 1 and name_marked_at or meta.born)
    meta.is_marked = true
  end
end

local function size_of(meta)
  meta.size = meta.size or call('HSTRLEN', value, 'd:' .. meta.field)
  return meta.size
end

local function too_large(meta)
  return { 'large', { meta.id, integer(size_of(meta)) }, false, false }
end

-- Returns the last two items of the reply.
local function stored(meta)
  if not meta then return false, false end
  local header = {
    meta.id, meta.born - now, meta.refresh - now, meta.fresh - now, meta.stale - now, meta.if_error - now, meta.kept - now,
    string.sub(meta.field, 1, 1), meta.is_marked and 1 or 0,
  }
  return header, call('HGET', value, 'd:' .. meta.field) or ''
end

local function served_until(meta)
  if want == 'refresh' or want == 'background' then return meta.refresh end
  if want == 'fresh' or (meta.is_marked and not takes_marked) then return meta.fresh end
  return math.max(meta.fresh, meta.stale)
end

-- Serve the stored value if it is valid and recent enough.
local meta, backoff, mismatched_value
if want == 'replace' then
  call('DEL', value)
  end_lease(lock)
  publish(channel, notice)
else
  local stored_field, meta_text
  stored_field, meta_text, backoff = find_value(value, field)
  if not meta_text and fallback_field ~= '' then stored_field, meta_text, backoff = find_value(value, fallback_field) end
  meta = parse_meta(meta_text)
  if meta then meta.field = stored_field end
  if meta and meta.id == marked_value then
    mark_stale(meta, now - marked_ago)
    meta.is_marked = true
  end
  if meta and name_marks > 0 then check_name_marks(meta) end
  if meta and (meta.id == ignored or meta.version ~= version) then
    meta = nil
  elseif meta and not check_tags(meta) then
    mismatched_value = meta.id
    meta = nil
  elseif meta and end_of(meta) <= now then
    meta = nil
  end
  -- The stale window counts from the first mark, and a tag's state has only the time of the last.
  if meta and meta.has_earlier_mark and meta.id ~= dated_value then
    return { 'date-marks', { meta.id, meta.tags }, false, false }
  end
  if meta and now < served_until(meta) then
    return size_of(meta) > max_bytes and too_large(meta) or { 'serve', {}, stored(meta) }
  end
end
if want == 'background' then
  local _, retry_at = parse_backoff(backoff)
  if meta and retry_at > now then return { 'back-off', { integer(retry_at - now) }, false, false } end
  meta = nil
end

if meta and size_of(meta) > max_bytes then return too_large(meta) end

-- Find who holds the lease. A lease that is malformed, or older than an invalidation, does not count.
-- One that is older than a mark counts only if its value will be stored, and would do.
local lease = try('HMGET', lock, 'token', 'field', 'version', 'tags', 'chain', 'marked', 'name_marks') or {}
local holder = lease[1]
local remaining = call('PTTL', lock)
local states = table.concat(tags, ',')
local survives_marks = lease[6] and takes_marked
local mismatched_lease
if not holder or #holder ~= 32 or not string.match(holder, '^%x+$') or remaining < 0 or lease[3] ~= version then
  holder = nil
elseif (lease[6] == '1' or (tonumber(lease[7]) or 0) ~= name_marks) and not survives_marks then
  holder = nil
elseif lease[2] == field and lease[4] ~= states and not (survives_marks and versions_in(lease[4]) == versions_in(states)) then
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

-- Take the lease, after ending any that no longer counts. A name or tag that has no version gets one.
if not holder and remaining ~= -2 then end_lease(lock) end
local new_tags = {}
for index = 5, #KEYS do
  if tags[index - 4] == '' then
    tags[index - 4] = new_version .. ':0'
    new_tags[index] = true
  end
end
local is_taken, refusal =
  pcall(call, 'HSET', lock, 'token', token, 'field', field, 'version', version or new_version, 'tags', table.concat(tags, ','))
if not is_taken then
  -- Redis cannot grant a lease when it is out of memory, but the old value is still a useful fallback.
  local reason = refusal.err or refusal
  if meta and string.sub(reason, 1, 3) == 'OOM' then return { 'refused', { reason }, stored(meta) } end
  error({ err = reason })
end
if has_stale_window then call('HSET', lock, 'marked', 0) end
if name_marks > 0 then call('HSET', lock, 'name_marks', integer(name_marks)) end
call('PEXPIRE', lock, lease_ms)
if not version then
  clear_unless_hash(versions)
  call('HSET', versions, name, new_version)
end
extend(versions, keep_ms)
for index = 5, #KEYS do
  if new_tags[index] then call('SET', KEYS[index], new_version .. ':0:0', 'PX', keep_ms) else extend(KEYS[index], keep_ms) end
end
return { 'load', tags, stored(meta) }
