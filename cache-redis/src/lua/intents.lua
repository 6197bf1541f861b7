-- Intents of one kind are kept in two hashes, by id: when each is overdue, and its targets.
-- The first has two more fields:
--   'next' is a time before which none is overdue. So all instances together look through the
--   intents about once in a lease's life.
--   'search' is there while that takes several calls. It holds a cursor, and the earliest deadline
--   so far.
local deadlines, targets = KEYS[1], KEYS[2]
local action, kind, life = ARGV[1], ARGV[2], tonumber(ARGV[3])
local STEP, PAGE_INTENTS, PAGE_BYTES = 500, 1000, 2 ^ 20
local ENDED, GOES_ON = 1, 0

local function text(time) return string.format('%d', time) end

-- After a deletion, a full server allows the writes below. This one also heals a foreign value.
for _, key in ipairs(KEYS) do
  if type(redis.pcall('HDEL', key, '')) ~= 'number' then redis.call('DEL', key) end
end

if action == 'hold' then
  for i = 4, #ARGV, 3 do
    local id, delay = ARGV[i], tonumber(ARGV[i + 1])
    redis.call('HSET', deadlines, id, text(now + delay + life))
    redis.call('HSET', targets, id, ARGV[i + 2])
  end
  return 0
elseif action == 'clear' then
  redis.call('HDEL', deadlines, unpack(ARGV, 4))
  return redis.call('HDEL', targets, unpack(ARGV, 4))
end

-- A time that is too far ahead comes from a clock that has since been set back.
local function is_ahead(time) return time > now and time <= now + life end

if is_ahead(tonumber(redis.call('HGET', deadlines, 'next')) or 0) then return { {}, ENDED } end
local search = redis.call('HGET', deadlines, 'search') or ''
local cursor, earliest = search:match('^(%d+) (%d+)$')
earliest = tonumber(earliest) or now + life
redis.call('HDEL', deadlines, 'next', 'search')
if redis.call('EXISTS', deadlines) == 0 then
  redis.call('DEL', targets)
  return { {}, ENDED }
end

local step = redis.pcall('HSCAN', deadlines, cursor or '0', 'COUNT', STEP)
-- An ACL may refuse HSCAN. This way is slow only if there are very many intents.
if step.err then step = { '0', redis.call('HGETALL', deadlines) } end
local next_cursor, fields = step[1], step[2]

local page, bytes = {}, 0
for i = 1, #fields, 2 do
  local id, deadline = fields[i], tonumber(fields[i + 1]) or 0
  if is_ahead(deadline) or (kind == 'repeat' and deadline > now) then
    earliest = math.min(earliest, deadline)
  elseif #page >= PAGE_INTENTS or bytes >= PAGE_BYTES then
    -- The next call takes this step again, and passes over those that were renewed here.
    redis.call('HSET', deadlines, 'search', (cursor or '0') .. ' ' .. text(earliest))
    return { page, GOES_ON }
  else
    local found = id:find('^%d+$') and redis.call('HGET', targets, id)
    if found then
      page[#page + 1] = { id, found }
      bytes = bytes + #found
      redis.call('HSET', deadlines, id, text(now + life))
    else
      redis.call('HDEL', deadlines, id)
    end
  end
end

if next_cursor ~= '0' then
  redis.call('HSET', deadlines, 'search', next_cursor .. ' ' .. text(earliest))
  return { page, GOES_ON }
end
redis.call('HSET', deadlines, 'next', text(earliest))
return { page, ENDED }
