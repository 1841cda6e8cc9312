#!lua flags=allow-oom
-- Runs commands in one atomic step, if each of some others gives the reply that is expected.
-- It also runs while Redis is full, so that streams can still be removed and the status be told.
--
-- ARGV: JSON of [[expected, command...], ...], where "" stands for no value;
--       JSON of [[command...], ...].
-- Returns the commands' replies, or nil if a condition does not hold.
for _, condition in ipairs(cjson.decode(ARGV[1])) do
  if tostring(redis.call(unpack(condition, 2)) or '') ~= condition[1] then
    return nil
  end
end
local replies = {}
for place, command in ipairs(cjson.decode(ARGV[2])) do
  replies[place] = redis.call(unpack(command))
end
return replies
