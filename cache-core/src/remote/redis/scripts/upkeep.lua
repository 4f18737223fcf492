-- Comes before the scripts that keep a hash about the pods.

-- Sets a field, and keeps the hash for this long from now.
local function set_field(hash, field, text, keep_ms)
  -- If Redis is out of memory, it accepts the HSET only because the script has already written.
  call('PEXPIRE', hash, keep_ms)
  call('HSET', hash, field, text)
  call('PEXPIRE', hash, keep_ms)
end

