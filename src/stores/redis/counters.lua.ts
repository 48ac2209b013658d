import { COUNTERS_PER_PAGE } from '../store.js';

/** A counter set is a hash with a field for each counter. Its name there is JSON, which any text survives. */
export const COUNTERS_LUA = /* lua */ `
local COUNTER_PREFIX = 'count:'

function steps.count(serial, counterCount)
  local names, increments = {}, {}
  for index = 1, counterCount do
    names[index] = COUNTER_PREFIX .. readText()
    increments[index] = readNumber()
  end
  if not isRepeat(serial) then
    writeReceipt(serial)
    fields.load(names)
    for index, name in ipairs(names) do
      fields.set(name, string.format('%.17g', (fields.get(name) or 0) + increments[index]))
    end
  end
  exists, keptUntilMs = true, INFINITY
  if serverMs >= nextExpiryMs then dropAllExpired() end
end

-- Takes totals by field name. Writes them as one text of JSON pairs, and then the next page's cursor.
local function writeCounterPage(totals, nextCursor)
  local entries = {}
  for name, total in pairs(totals) do
    if total then entries[#entries + 1] = '[' .. name:sub(#COUNTER_PREFIX + 1) .. ',' .. total .. ']' end
  end
  writeText(table.concat(entries, ','))
  writeText(nextCursor)
end

function steps.counterPage(_, cursorPlace)
  -- A count that came earlier in this batch must show.
  saveKey()
  local page = call('HSCAN', key, textAt(cursorPlace), 'MATCH', COUNTER_PREFIX .. '*', 'COUNT', ${COUNTERS_PER_PAGE})
  local totals, found = {}, page[2]
  for at = 1, #found, 2 do totals[found[at]] = found[at + 1] end
  writeCounterPage(totals, page[1])
end

function steps.namedCounters(_, nameCount)
  local totals = {}
  for _ = 1, nameCount do
    local name = COUNTER_PREFIX .. readText()
    totals[name] = fields.get(name)
  end
  writeCounterPage(totals, '0')
end`;
