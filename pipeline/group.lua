#!lua flags=allow-oom
-- One step of a consumer group's member. It runs while Redis is full, as reading makes room.
--
-- KEYS: for each source, its Redis Stream and the hash with the group's next seq in it.
-- ARGV: the step ("join", "rescue" or "take"), the member, the most entries to return,
--       the idle milliseconds after which a living member's entries are rescued, and then
--       for each source: its group, and where a new group starts ("$", "0", or "" for seq 0).
-- Returns, for each source that exists: its place from 0, the group's last delivered id,
-- the seq that was expected next, how many rescued entries had been trimmed, and the entries.
local step, member, most, max_idle = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local function fields(flat)
  local named = {}
  for at = 1, #flat, 2 do named[flat[at]] = flat[at + 1] end
  return named
end

local function seq_of(entry)
  return tonumber(string.match(entry[2][2], '"seq":(%d+)'))
end

local function position(key, group)
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local info = fields(flat)
    if info['name'] == group then return info['last-delivered-id'] end
  end
end

local function create(key, state, group, start)
  redis.call('XGROUP', 'CREATE', key, group, start == '$' and '$' or '0', 'MKSTREAM')
  if state ~= key and start ~= '' then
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
    elseif other['name'] ~= member and #ids < most then
      local idle = alive and max_idle or 0
      local held = redis.call('XPENDING', key, group, 'IDLE', idle, '-', '+', most - #ids, other['name'])
      for _, entry in ipairs(held) do table.insert(ids, entry[1]) end
    end
  end
  if #ids == 0 then return {}, 0 end
  local entries = redis.call('XCLAIM', key, group, member, 0, unpack(ids))
  return entries, #ids - #entries
end

local replies = {}
for at = 1, #KEYS, 2 do
  local key, state, group, start = KEYS[at], KEYS[at + 1], ARGV[at + 4], ARGV[at + 5]
  local exists = redis.call('EXISTS', key) == 1
  if exists or state == key then -- the changes of state have no hash, and are made if need be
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
        last = entries[#entries][1]
        if state ~= key then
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
