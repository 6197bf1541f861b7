-- Sets a field of the hash of epochs if it still has the expected value, and returns its value.
local records = KEYS[1]
local field, expected, new = unpack(ARGV)
local MOST_FIELDS = 1000

-- After a deletion, a full server allows the write below. Running instances put back the fields
-- that are still in use.
if type(redis.pcall('HDEL', records, '')) ~= 'number' or redis.call('HLEN', records) > MOST_FIELDS then
  redis.call('DEL', records)
end
local present = redis.call('HGET', records, field)
if present and present ~= expected then return present end
redis.call('HSET', records, field, new)
return new
