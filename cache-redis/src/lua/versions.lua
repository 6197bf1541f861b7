-- Returns the id of the log's end, and the token of each version ('' if it is missing).
-- KEYS: the log, then the versions. To create the missing ones, ARGV has a new token for each, all
-- in one string, then their least life, then the key of the one that never expires.
local new_tokens, life, lasting = unpack(ARGV)
local tokens = {}
for i = 1, #KEYS - 1 do
  local token = redis.pcall('GET', KEYS[i + 1])
  if type(token) ~= 'string' or #token ~= 16 or token:find('%X') or not token:find('[^0]') then
    token = new_tokens and new_tokens:sub(16 * i - 15, 16 * i) or ''
    if new_tokens then redis.call('SET', KEYS[i + 1], token) end
  end
  tokens[i] = token
end
-- These come last, because a full server lets a script grow once it has written anything.
for i = 2, life and #KEYS or 0 do
  if KEYS[i] ~= lasting and redis.call('PTTL', KEYS[i]) < tonumber(life) then
    redis.call('PEXPIRE', KEYS[i], life)
  end
end
return { log_end(KEYS[1]), tokens }
