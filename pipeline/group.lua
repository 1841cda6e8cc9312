#!lua flags=allow-oom
-- One step of a consumer group's member. It runs while Redis is full, as reading makes room.
--
-- KEYS: for each source, its Redis Stream and the hash with the group's next seq in it;
--       or the changes of state, and the id of the last that was trimmed from them.
-- ARGV: the step ("join", "rescue" or "take"), the member, the most entries to return,
--       the idle milliseconds after which a living member's entries are rescued, and then
--       for each source: its group, and where a new group starts ("$", "0", or "" for seq 0).
-- Returns, for each source that exists: its place from 0, the group's last delivered id,
-- the seq that was expected next, how many other entries were found to be trimmed, and the entries.
local CHANGES = 'tinywatch:events'
local step, member, most, max_idle = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local function fields(flat)
  local named = {}
  for at = 1, #flat, 2 do named[flat[at]] = flat[at + 1] end
  return named
end

local function seq_of(entry)
  return tonumber(string.match(entry[2][2], '"seq":(%d+)'))
end

local function is_before(one, other)
  local one_ms, one_number = string.match(one, '(%d+)-(%d+)')
  local other_ms, other_number = string.match(other, '(%d+)-(%d+)')
  if one_ms ~= other_ms then return tonumber(one_ms) < tonumber(other_ms) end
  return tonumber(one_number) < tonumber(other_number)
end

local function position(key, group)
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local info = fields(flat)
    if info['name'] == group then return info['last-delivered-id'] end
  end
end

local function create(key, state, group, start)
  local oldest = key == CHANGES and redis.call('GET', state) or '0'
  local newest = start == '$' and redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
  redis.call('XGROUP', 'CREATE', key, group, newest and newest[1] or oldest, 'MKSTREAM')
  if key ~= CHANGES and start ~= '' then
    if newest then -- it passes over events, and that is not to handle them
      redis.call('HSET', state, 'late:' .. group, 1)
    end
    local first = start == '0' and redis.call('XRANGE', key, '-', '+', 'COUNT', 1)[1]
    local seq = first and seq_of(first) or redis.call('HGET', state, 'seq') or 0
    redis.call('HSET', state, 'group:' .. group, seq)
  end
end

-- A member is alive for as long as it listens on the channel of its own name.
local function rescue(key, group)
  local ids = {}
  for _, flat in ipairs(redis.call('XINFO', 'CONSUMERS', key, group)) do
    local other = fields(flat)
    local alive = redis.call('PUBSUB', 'NUMSUB', other['name'])[2] > 0
    if other['pending'] == 0 and not alive then
      redis.call('XGROUP', 'DELCONSUMER', key, group, other['name'])
    elseif other['name'] ~= member then
      local idle = alive and max_idle or 0
      local held = redis.call('XPENDING', key, group, 'IDLE', idle, '-', '+', most, other['name'])
      for _, entry in ipairs(held) do table.insert(ids, entry[1]) end
    end
  end
  if #ids == 0 or most == 0 then return {}, 0 end
  table.sort(ids, is_before)
  local count = math.min(#ids, most)
  local entries = redis.call('XCLAIM', key, group, member, 0, unpack(ids, 1, count))
  return entries, count - #entries
end

local replies = {}
for at = 1, #KEYS, 2 do
  local key, state, group, start = KEYS[at], KEYS[at + 1], ARGV[at + 4], ARGV[at + 5]
  local exists = redis.call('EXISTS', key) == 1
  if exists or key == CHANGES then
    local last = exists and position(key, group)
    if not last then
      create(key, state, group, start)
      last = position(key, group)
    end
    local entries, expected, trimmed = {}, -1, 0
    if step == 'rescue' then
      entries, trimmed = rescue(key, group)
    elseif step == 'take' and most > 0 then
      local share = math.ceil(most / ((#KEYS - at + 1) / 2))
      local reply = redis.call('XREADGROUP', 'GROUP', group, member, 'COUNT', share, 'STREAMS', key, '>')
      entries = reply and reply[1][2] or {}
      if #entries > 0 then
        local before = last
        last = entries[#entries][1]
        if key == CHANGES then
          trimmed = is_before(before, redis.call('GET', state) or '0-0') and 1 or 0
        else
          expected = tonumber(redis.call('HGET', state, 'group:' .. group) or 0)
          redis.call('HSET', state, 'group:' .. group, seq_of(entries[#entries]) + 1)
        end
      end
    end
    most = most - #entries
    table.insert(replies, {(at - 1) / 2, last, expected, trimmed, entries})
  end
end
return replies
