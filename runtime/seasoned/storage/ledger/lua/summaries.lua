#!lua flags=allow-oom
-- A script of its own, which reads the state of many queues. It gives the fields of each `Summary`
-- as one JSON text, which the client parses far quicker than as many replies.

local found = {}
for index, key in ipairs(KEYS) do
  local stored = redis.call('GET', key)
  local state = stored and cmsgpack.unpack(stored) or { serial = 0, head = 0, counts = {} }
  local counts, tasks = state.counts, 0
  for _, count in pairs(counts) do tasks = tasks + count end
  found[index] = string.format(
    '[%d,%d,%d,%d,%d]', state.serial, state.head, counts.queued or 0, counts.running or 0, tasks)
end
return '[' .. table.concat(found, ',') .. ']'
