-- Sets a field of the hash of histories if it still has the expected value, and returns its value.
local histories = KEYS[1]
local field, expected, new = unpack(ARGV)
local MOST_FIELDS = 1000

-- After a deletion, a full server allows the write below. Running instances put back the fields
-- that are still in use.
if type(redis.pcall('HDEL', histories, '')) ~= 'number' or redis.call('HLEN', histories) > MOST_FIELDS then
  redis.call('DEL', histories)
end
local present = redis.call('HGET', histories, field)
if present and present ~= expected then return present end
redis.call('HSET', histories, field, new)
return new
