-- A lease is a hash of `versions`, `failures`, and for each holder '<granted> <end of lock>'.
-- If someone else is loading, returns the count of failures and the first such holder. Or else:
local GRANTED, CHANGED, OTHER_VERSIONS = -1, -2, -3
local entry, lease = KEYS[1], KEYS[2]
local mode, token, versions, seen, head_len, trailer_len, lock, max_failures, life = unpack(ARGV)

if mode ~= 'seize' then
  -- The reader took off the trailer.
  local head = redis.pcall('GETRANGE', entry, 0, head_len + trailer_len - 1)
  if type(head) ~= 'string' then head = '' end
  if head:sub(1, -trailer_len - 1) ~= seen then return CHANGED end
end

local held_under = redis.pcall('HGET', lease, 'versions')
local granted = now
if mode ~= 'seize' and held_under == versions then
  local fields = redis.call('HGETALL', lease)
  local failures, holder, held_since = 0, nil, math.huge
  for i = 1, #fields, 2 do
    local since, lock_end = fields[i + 1]:match('^(%d+) (%d+)$')
    if fields[i] == 'failures' then
      failures = tonumber(fields[i + 1]) or 0
    elseif fields[i] == token then
      granted = since
    elseif lock_end and tonumber(lock_end) > now and tonumber(since) < held_since then
      holder, held_since = fields[i], tonumber(since)
    end
  end
  if holder and failures < tonumber(max_failures) then return { failures, holder } end
elseif mode == 'guess' and type(held_under) == 'string' then
  return OTHER_VERSIONS
elseif redis.call('EXISTS', lease) == 1 then
  redis.call('DEL', lease)
end
redis.call('HSET', lease, 'versions', versions, token, granted .. ' ' .. now + lock)
redis.call('PEXPIRE', lease, life)
return GRANTED
