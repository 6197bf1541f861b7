-- Returns the id of the log's last entry.
local function log_end(log)
  local last = redis.pcall('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
  if last then return last[1] end
  -- Followers need a first entry to stand on. Its id tells this log from one that was deleted
  -- within the same millisecond. After the DEL, a full server allows the XADD.
  local time = redis.call('TIME')
  local ms = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('DEL', log)
  return redis.call('XADD', log, ms .. '-' .. (time[2] % 1000 + 1) * 1000000, 'start', '')
end
