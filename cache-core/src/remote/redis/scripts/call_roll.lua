-- Reads the roster, and publishes a roll call unless its text is empty. It can first remove tags, as `remove_tags` does.
--
-- KEYS: after the roster, those tags
local channel, text, notice_channel, notice = ARGV[3], ARGV[4], ARGV[5], ARGV[6]
--
-- Returns: the roster's id and age, "pod name" for each pod, and how many heard the call, or 0 if that is not known

if #KEYS > 1 then
  call('DEL', unpack(KEYS, 2))
  publish(notice_channel, notice)
end
local listeners = text ~= '' and publish(channel, text) or 0
return { id, math.abs(now - made_at), sweep(), listeners }
