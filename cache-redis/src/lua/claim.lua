-- A lease is a hash of `versions`, `failures`, and for each holder '<granted> <end of lock>'.
-- If someone else is loading, returns the count of failures and the first such holder. Or else:
local GRANTED, CHANGED, UNDECIDED = -1, -2, -3
local entry, lease = KEYS[1], KEYS[2]
local mode, token, versions, seen, head_len, trailer_len, lock, max_failures, life = unpack(ARGV)

if mode ~= 'seize' then
  -- The reader took off the trailer.
  local head = redis.pcall('GETRANGE', entry, 0, head_len + trailer_len - 1)
  if type(head) ~= 'string' then head = '' end
  if head:sub(1, -trailer_len - 1) ~= seen then return CHANGED end
end

local fields = redis.pcall('HGETALL', lease)
local held_under, failures, granted, holder, held_since = nil, 0, now, nil, math.huge
for i = 1, #fields, 2 do
  local since, lock_end = fields[i + 1]:match('^(%d+) (%d+)$')
  if fields[i] == 'versions' then
    held_under = fields[i + 1]
  elseif fields[i] == 'failures' then
    failures = tonumber(fields[i + 1]) or 0
  elseif fields[i] == token then
    granted = since
  elseif lock_end and tonumber(lock_end) > now and tonumber(since) < held_since then
    holder, held_since = fields[i], tonumber(since)
  end
end

local is_kept = mode == 'poll' or mode ~= 'seize' and held_under == versions
if is_kept and holder and failures < tonumber(max_failures) then return { failures, holder } end
if mode == 'poll' then return UNDECIDED end
if not is_kept then
  if mode == 'guess' and held_under then return UNDECIDED end
  if fields.err or #fields > 0 then redis.call('DEL', lease) end
  granted = now
end
redis.call('HSET', lease, 'versions', versions, token, granted .. ' ' .. now + lock)
redis.call('PEXPIRE', lease, life)
return GRANTED
