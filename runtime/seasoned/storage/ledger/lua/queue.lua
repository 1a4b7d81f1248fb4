-- The keys and state of one queue. The files of this folder are joined into one script, apart
-- from summaries.lua.
--
-- Lua's tostring and cjson.encode keep 14 digits of a number, too few for a token. So numbers are
-- stored with cmsgpack or handed to redis.call, and records stay JSON text that is not parsed.

local state_key = KEYS[1]  -- the running totals
local rows = KEYS[2]       -- hash: id to status, place, token and counts
local bodies = KEYS[3]     -- hash: id to task, for as long as it may run again
local results = KEYS[4]    -- hash: id to the committed result
local open = KEYS[5]       -- sorted set: unfinished ids by place
local ready = KEYS[6]      -- sorted set: claimable ids by place
local timed = KEYS[7]      -- sorted set: ids by when their lease or delay ends
local ended = KEYS[8]      -- sorted set: finished ids by cursor
local journal = KEYS[9]    -- stream: an event's id is its position
local documents = KEYS[10] -- hash: name to body
local usage = KEYS[11]     -- hash: "role counter" to total
local receipts = KEYS[12]  -- hash: call to its reply
local receipt_times = KEYS[13]
local errored = KEYS[14]   -- sorted set: those of `ended` that ended in error
local overwritten = KEYS[15] -- hash: position to event, as a stream's entry cannot be changed
local ttl_bodies = KEYS[16] -- hash: key to body and position
local ttl_keys = KEYS[17] -- sorted set: their keys in order
local ttl_times = KEYS[18] -- sorted set: their keys by when they expire
local writers = KEYS[19]   -- sorted set: clients by the serial of their latest write

local limits = cjson.decode(ARGV[4])
local SECOND = 1e6
local clock = redis.call('TIME')
local now = clock[1] * SECOND + clock[2]

-- `serial` is the source of places, tokens, cursors and fences. It is never behind the clock, so a
-- place gives its task's age, and a queue that is dropped and created again repeats no value.
local stored_state = redis.call('GET', state_key)
local state = stored_state and cmsgpack.unpack(stored_state)
  or { serial = now, head = 0, journal_bytes = 0, counts = {} }

-- A call that changes nothing writes nothing, so polling an idle queue never syncs the disk.
local changed = false

local function write(...)
  changed = true
  return redis.call(...)
end

local function next_serial()
  state.serial = math.max(state.serial + 1, now)
  return state.serial
end

local function journal_length()
  return redis.call('XLEN', journal) + redis.call('HLEN', overwritten)
end

-- The size of the events from one position to another. They are read a few at a time.
local function event_bytes(first, last)
  local total = 0
  for _, position in ipairs(redis.call('HKEYS', overwritten)) do
    local at = tonumber(position)
    if at >= first and at <= last then total = total + redis.call('HSTRLEN', overwritten, position) end
  end
  while first <= last do
    local page = redis.call('XRANGE', journal, first, last, 'COUNT', 16)
    if #page == 0 then break end
    for _, entry in ipairs(page) do total = total + #entry[2][2] end
    first = tonumber(string.match(page[#page][1], '%d+')) + 1
  end
  return total
end

local function journal_is_full()
  return journal_length() >= limits.journal or state.journal_bytes >= limits.journal_bytes
end

local function append(event)
  state.head, state.journal_bytes = state.head + 1, state.journal_bytes + #event
  write('XADD', journal, string.format('%d-0', state.head), 'event', event)
  return state.head
end

-- Each call returns its value, or nil and a refusal. Redis undoes nothing, so a call that refuses
-- does so before its first write.
local calls = {}

-- Format 1 did not keep the journal's size.
if not state.journal_bytes then state.journal_bytes, changed = event_bytes(1, state.head), true end
