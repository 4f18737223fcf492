-- Comes after every script, which has been made the function `main`.
--
-- Returns: the script's result. If the caller publishes, that and then the messages

-- An error is returned and not raised, since Redis 6.2 would drop its code.
local is_done, result = pcall(main)
if not is_done then
  local text = type(result) == 'table' and result.err or result
  return { err = string.match(text, '^%u+ ') and text or 'ERR ' .. text }
end
if CALLER_PUBLISHES then return { result or false, messages } end
return result
