-- Intents are kept in two hashes, by id: when each is overdue, and its targets.
-- The first also has the field 'next', a time before which none is overdue. So all instances
-- together look through the intents about once in a lease's life.
local deadlines, targets = KEYS[1], KEYS[2]
local action, life = ARGV[1], tonumber(ARGV[2])
local PAGE_INTENTS, PAGE_BYTES = 1000, 2 ^ 20
local renewed = string.format('%d', now + life)

-- After a deletion, a full server allows the writes below. This one also heals a foreign value.
for _, key in ipairs(KEYS) do
  if type(redis.pcall('HDEL', key, '')) ~= 'number' then redis.call('DEL', key) end
end

if action == 'hold' then
  for i = 3, #ARGV, 2 do redis.call('HSET', deadlines, ARGV[i], renewed) end
  return redis.call('HSET', targets, unpack(ARGV, 3))
elseif action == 'clear' then
  redis.call('HDEL', deadlines, unpack(ARGV, 3))
  return redis.call('HDEL', targets, unpack(ARGV, 3))
end

-- A time that is too far ahead comes from a clock that has since been set back.
local function is_ahead(time) return time > now and time <= now + life end

if is_ahead(tonumber(redis.call('HGET', deadlines, 'next')) or 0) then return {} end
redis.call('HDEL', deadlines, 'next')
local fields = redis.call('HGETALL', deadlines)
if #fields == 0 then redis.call('DEL', targets) return {} end

local page, bytes, earliest = {}, 0, now + life
for i = 1, #fields, 2 do
  local id, deadline = fields[i], tonumber(fields[i + 1]) or 0
  if is_ahead(deadline) then
    earliest = math.min(earliest, deadline)
  elseif #page >= PAGE_INTENTS or bytes >= PAGE_BYTES then
    return page
  else
    local found = id:find('^%d+$') and redis.call('HGET', targets, id)
    if found then
      page[#page + 1], bytes = { id, found }, bytes + #found
      redis.call('HSET', deadlines, id, renewed)
    else
      redis.call('HDEL', deadlines, id)
    end
  end
end
redis.call('HSET', deadlines, 'next', string.format('%d', earliest))
return page
