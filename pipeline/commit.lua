#!lua
-- Publishes a chunk's events for many streams in one atomic step.
-- The first line has a full Redis refuse the script before it starts, never half-way.
--
-- KEYS: the stream of state changes, the id of the last that was trimmed from it, then each
--       stream's state and detections keys.
-- ARGV: the oldest state change to keep, then for each stream: owner, commit number, next seq,
--       next frame, most detections to keep (0 for all), event count, and each event as
--       a kind ("d" for detections, "e" for the stream's end, else "s") and its JSON.
--       Any other kind is a field of the stream's state, and comes with its new value.
-- Returns the places, from 0, of the streams that now have another owner.
local lost = {}
local changed = false
local at = 2
for key = 3, #KEYS, 2 do
  local state, detections = KEYS[key], KEYS[key + 1]
  local owner, number, seq, frame, keep, count = unpack(ARGV, at, at + 5)
  local first = at + 6
  at = first + 2 * tonumber(count)
  local current = redis.call('HMGET', state, 'owner', 'commits')
  if current[1] ~= owner or tonumber(current[2]) < tonumber(number) - 1 then
    table.insert(lost, (key - 3) / 2)
  elseif tonumber(current[2]) < tonumber(number) then -- else a retry of what already arrived
    local detected = false
    for event = first, at - 1, 2 do
      if ARGV[event] == 'd' then
        redis.call('XADD', detections, '*', 'json', ARGV[event + 1])
        detected = true
      elseif #ARGV[event] > 1 then
        redis.call('HSET', state, ARGV[event], ARGV[event + 1])
      else
        redis.call('XADD', KEYS[1], '*', 'json', ARGV[event + 1])
        changed = true
      end
      if ARGV[event] == 'e' then
        redis.call('HSET', state, 'ended', ARGV[event + 1])
      end
    end
    if detected and keep ~= '0' then -- until a URL gives pictures, it may yet be a file
      redis.call('XTRIM', detections, 'MAXLEN', keep)
      redis.call('HSET', state, 'live', 1)
    end
    redis.call('HSET', state, 'commits', number, 'seq', seq, 'frame', frame)
  end
end
local expired = changed and redis.call('XREVRANGE', KEYS[1], '(' .. ARGV[1] .. '-0', '-', 'COUNT', 1)[1]
if expired then
  redis.call('SET', KEYS[2], expired[1])
  redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1])
end
return lost
