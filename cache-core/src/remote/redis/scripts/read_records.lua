-- Reads records of the control channel. Each is a token of 16 hexadecimal digits, and then its bytes.
--
-- KEYS: the records
--
-- Returns: the time, and each record or an empty text

local records = {}
for index, key in ipairs(KEYS) do records[index] = try('GET', key) or '' end
return { now_ms(), records }
