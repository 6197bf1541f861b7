-- Ends a token's hold on a lease, which claim.lua describes. Returns { 1 } if it had one.
local entry, lease = KEYS[1], KEYS[2]
local token, life, action, duration, bytes = unpack(ARGV)

local holder = redis.pcall('HGET', lease, token)
if type(holder) ~= 'string' then return { 0 } end
local granted = holder:match('^%d+')

if action == 'store' then
  local expiry = granted + duration
  local stored = redis.pcall('SET', entry, bytes .. struct.pack('<I8', expiry), 'PXAT', expiry)
  if stored.err then
    -- A full server must not keep the older value.
    redis.call('DEL', entry, lease)
    return stored
  end
  redis.call('DEL', lease)
  return { 1 }
end

if action == 'remove' then
  local kept = redis.call('HMGET', lease, 'versions', 'failures')
  redis.call('DEL', entry, lease)
  redis.call('HSET', lease, 'versions', kept[1], 'failures', (kept[2] or 0) + 1)
else
  -- After a deletion, a full server allows the writes below.
  redis.call('HDEL', lease, token)
end

if action == 'release' then
  if redis.call('HLEN', lease) == 1 then redis.call('DEL', lease) end
  return { 1 }
elseif action == 'fail' then
  redis.call('HINCRBY', lease, 'failures', 1)
end
redis.call('PEXPIRE', lease, life)
return { 1 }
