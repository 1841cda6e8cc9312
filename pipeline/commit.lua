#!lua
-- Publishes a chunk's events for many streams in one atomic step.
-- The first line has a full Redis refuse the script before it starts, never half-way.
--
-- KEYS: the stream of state changes, the id of the last that was trimmed from it, then each
--       stream's state, detections and counts keys.
-- ARGV: the milliseconds for which changes are kept, then for each stream: owner, commit number, next seq,
--       next frame, most detections to keep (0 for all), event count, and each event as
--       a kind ("d" for detections, "e" for the stream's end, else "s") and its JSON.
--       The kind "c" comes with counts to add to a minute's.
--       Any other kind is a field of the stream's state, and comes with its new value.
-- Returns the places, from 0, of the streams that now have another owner.
local MINUTES_KEPT = 7 * 24 * 60

local function add_counts(state, counts, minute)
  local stored = redis.call('HGET', state, 'minute')
  local before = stored and cjson.decode(stored)
  if before and before.start == minute.start then
    for what, count in pairs(before.counts) do
      minute.counts[what] = (minute.counts[what] or 0) + count
    end
  elseif before then
    redis.call('XADD', counts, 'MAXLEN', MINUTES_KEPT, '*', 'json', stored)
  end
  redis.call('HSET', state, 'minute', cjson.encode(minute))
end

local lost = {}
local changed = false
local at = 2
for key = 3, #KEYS, 3 do
  local state, detections = KEYS[key], KEYS[key + 1]
  local owner, number, seq, frame, keep, count = unpack(ARGV, at, at + 5)
  local first = at + 6
  at = first + 2 * tonumber(count)
  local current = redis.call('HMGET', state, 'owner', 'commits')
  if current[1] ~= owner or tonumber(current[2]) < tonumber(number) - 1 then
    table.insert(lost, (key - 3) / 3)
  elseif tonumber(current[2]) < tonumber(number) then -- else a retry of what already arrived
    local detected = false
    for event = first, at - 1, 2 do
      if ARGV[event] == 'd' then
        redis.call('XADD', detections, '*', 'json', ARGV[event + 1])
        detected = true
      elseif ARGV[event] == 'c' then
        add_counts(state, KEYS[key + 2], cjson.decode(ARGV[event + 1]))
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
-- By Redis's own clock, which stamped them. A worker's may be years off.
local now = redis.call('TIME')
local oldest = string.format('%d', math.max(1, now[1] * 1000 + math.floor(now[2] / 1000) - ARGV[1]))
local expired = changed and redis.call('XREVRANGE', KEYS[1], '(' .. oldest .. '-0', '-', 'COUNT', 1)[1]
if expired then
  redis.call('SET', KEYS[2], expired[1])
  redis.call('XTRIM', KEYS[1], 'MINID', oldest)
end
return lost
