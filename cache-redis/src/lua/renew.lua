-- Renews leases, which claim.lua describes. Returns 1 for each that its token holds, or else 0.
-- ARGV: the life of a lease, then each one's token and the length of its lock.
local held, has_written = {}, false
for i, lease in ipairs(KEYS) do
  local token = ARGV[2 * i]
  local holder = redis.pcall('HGET', lease, token)
  local granted = type(holder) == 'string' and holder:match('^%d+ ')
  held[i] = granted and 1 or 0
  if granted then
    -- After a deletion, a full server allows the writes below.
    has_written = has_written or redis.call('HDEL', lease, '')
    redis.call('HSET', lease, token, granted .. string.format('%d', now + ARGV[2 * i + 1]))
    redis.call('PEXPIRE', lease, ARGV[1])
  end
end
return held
