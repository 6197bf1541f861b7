-- Deletes versions, appends messages, and returns the id of the log's end.
-- KEYS: the log, then any versions. ARGV: the origin, then each message's kind and name.
local KEPT_MESSAGES, KEPT_MS, MOST_TRIMMED = 100000, 10000, 10000
local log = KEYS[1]
local id = log_end(log)
if #ARGV < 2 then return id end

-- After a deletion, even of nothing, a full server allows the writes below.
if #KEYS > 1 then
  redis.call('DEL', unpack(KEYS, 2))
else
  redis.call('XTRIM', log, 'MINID', 0)
end
for i = 2, #ARGV, 2 do
  id = redis.call('XADD', log, '*', ARGV[i], ARGV[i + 1], 'origin', ARGV[1])
end

-- Recent messages stay however many they are, so that a burst does not outrun the followers.
local function trim()
  local excess = redis.call('XLEN', log) - KEPT_MESSAGES
  local cutoff = id:match('%d+') - KEPT_MS
  -- Without an entry before the cutoff, the XREVRANGE would walk the whole log.
  if excess <= 0 or not redis.call('XRANGE', log, '-', cutoff, 'COUNT', 1)[1] then return end
  local old = redis.call('XREVRANGE', log, cutoff, '-', 'COUNT', 1)[1][1]
  redis.call('XTRIM', log, 'MINID', '~', old, 'LIMIT', math.min(excess, MOST_TRIMMED))
end
-- An ACL may lack XLEN, and some servers trim only exactly.
if not pcall(trim) then redis.call('XTRIM', log, 'MAXLEN', 3 * KEPT_MESSAGES) end
return id
