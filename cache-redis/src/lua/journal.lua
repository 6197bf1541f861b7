-- A journal is a stream with one consumer group, whose random name is the journal's source.
-- The group's pending list is the lock: it holds one of the updates that a consumer took.
local journal = KEYS[1]
local action, new_source = ARGV[1], ARGV[2]
local LAST_SEQUENCE = 2 ^ 20 - 1
local PAGE_UPDATES, PAGE_BYTES = 1000, 2 ^ 20

local function split(id)
  local ms, sequence = id:match('(%d+)-(%d+)')
  return tonumber(ms), tonumber(sequence)
end

local group = redis.call('EXISTS', journal) == 1 and redis.call('XINFO', 'GROUPS', journal)[1]
local source = group and group[2] or new_source
if not group then redis.call('XGROUP', 'CREATE', journal, source, '0', 'MKSTREAM') end

if action == 'append' then
  local capacity, update = unpack(ARGV, 3)
  if redis.call('XLEN', journal) >= tonumber(capacity) then return 0 end
  local ms, sequence = split(redis.call('XADD', journal, '*', 'update', update))
  -- Only a clock that was set back lets the sequence grow this far.
  if sequence >= LAST_SEQUENCE then redis.call('XSETID', journal, ms + 1 .. '-0') end
  return 1
end

-- Kvrocks refuses a name that starts with a digit.
local consumer = 'c' .. ARGV[3]
local held, holder, silence = unpack(redis.call('XPENDING', journal, source, '-', '+', 1)[1] or {})

local function hold(id)
  redis.call('XCLAIM', journal, source, consumer, 0, id, 'FORCE', 'JUSTID')
end

local function free()
  if not holder then return end
  -- A full Redis 6.2 allows XGROUP only after another write.
  redis.call('XACK', journal, source, held)
  redis.call('XGROUP', 'DELCONSUMER', journal, source, holder)
end

-- The server does nothing else while a script runs, so a batch is read a page at a time.
local function page(start, size)
  local updates, bytes, wanted = {}, 0, math.min(tonumber(size), PAGE_UPDATES)
  while #updates < wanted and bytes < PAGE_BYTES do
    local few = redis.call('XRANGE', journal, start, '+', 'COUNT', math.min(wanted - #updates, 10))
    if #few == 0 then break end
    for _, update in ipairs(few) do
      updates[#updates + 1], bytes = update, bytes + #update[2][2]
    end
    start = '(' .. few[#few][1]
  end
  return updates
end

if action == 'keep' then
  if holder == consumer then hold(held) end
elseif action == 'more' then
  -- While the hold lasts, the journal is the same and nothing past the first page was removed.
  if holder ~= consumer then return {} end
  local after, size = unpack(ARGV, 4)
  hold(held)
  return page('(' .. after, size)
elseif action == 'acknowledge' then
  local taken_from, first_kept = unpack(ARGV, 4)
  if taken_from == source then redis.call('XTRIM', journal, 'MINID', first_kept) end
  if holder == consumer or held and not redis.call('XRANGE', journal, held, held)[1] then free() end
elseif action == 'take' then
  local size, age, idle = unpack(ARGV, 4)
  local len = redis.call('XLEN', journal)
  if len == 0 then return { source, {}, 0, '0-0', '0-0' } end
  local first = redis.call('XRANGE', journal, '-', '+', 'COUNT', 1)[1][1]
  local last = redis.call('XREVRANGE', journal, '+', '-', 'COUNT', 1)[1][1]
  local waited = now - split(first)
  local is_due = len >= tonumber(size) or waited >= tonumber(age) or waited < 0
  local is_free = not holder or holder == consumer or silence >= tonumber(idle)
  local updates = is_due and is_free and page('-', size) or {}
  if #updates > 0 then
    free()
    hold(updates[#updates][1])
  end
  return { source, updates, len, first, last }
end
