-- Reads a feed's cursor.
--
-- KEYS: cursor
--
-- Returns: its position, or nil

return try('GET', KEYS[1])
