#!lua flags=allow-oom
-- Runs commands in one atomic step, if each of some others gives the reply that is expected.
-- It also runs while Redis is full, so that streams can still be removed and the status be told.
--
-- ARGV: JSON of [[expected, command...], ...], where "" stands for no value;
--       JSON of [[command...], ...].
-- One command is our own: CLOSE publishes the second event of each of a stream's open pairs.
-- Returns the commands' replies, or nil if a condition does not hold.
for _, condition in ipairs(cjson.decode(ARGV[1])) do
  if tostring(redis.call(unpack(condition, 2)) or '') ~= condition[1] then
    return nil
  end
end

local CLOSED_BY = {['object.appeared'] = 'object.left', ['zone.entered'] = 'zone.exited'}

local function close(state, events, time, cause)
  local open = cjson.decode(redis.call('HGET', state, 'open') or '[]')
  for place = #open, 1, -1 do -- an object exits its zones before it leaves
    local event = open[place]
    event.type, event.id = CLOSED_BY[event.type], event.id .. '-end'
    event.time, event.cause, event.count = time, cause, cjson.null
    redis.call('XADD', events, '*', 'json', cjson.encode(event))
  end
  return redis.call('HDEL', state, 'open', 'scene')
end

local replies = {}
for place, command in ipairs(cjson.decode(ARGV[2])) do
  if command[1] == 'CLOSE' then
    replies[place] = close(unpack(command, 2))
  else
    replies[place] = redis.call(unpack(command))
  end
end
return replies
