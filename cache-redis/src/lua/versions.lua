-- Creates the versions that are missing. Returns the id of the log's end, and each version's token.
-- KEYS: the log, then the versions. ARGV: a new token for each, all in one string, then their least
-- life, then the key of the one that never expires.
local new_tokens, life, lasting = unpack(ARGV)
local tokens = {}
for i = 1, #KEYS - 1 do
  local token = redis.pcall('GET', KEYS[i + 1])
  if type(token) ~= 'string' or #token ~= 16 or token:find('%X') or not token:find('[^0]') then
    token = new_tokens:sub(16 * i - 15, 16 * i)
    redis.call('SET', KEYS[i + 1], token)
  end
  tokens[i] = token
end
-- These come last, because a full server lets a script grow once it has written anything.
for i = 2, #KEYS do
  if KEYS[i] ~= lasting and redis.call('PTTL', KEYS[i]) < tonumber(life) then
    redis.call('PEXPIRE', KEYS[i], life)
  end
end
return { log_end(KEYS[1]), tokens }
