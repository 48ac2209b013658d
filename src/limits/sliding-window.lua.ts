/**
 * The log is not a ring here. Entries are numbered as they come, and kept in pages: the newest page among the state's
 * numbers, and each earlier one in a field of its own, so that a decision rewrites one page at most.
 */
export const SLIDING_WINDOW_LUA = /* lua */ `
function algorithms.slidingWindow(rule, fields)
  local EXACT_ENTRIES, PAGE_ENTRIES, ENTRY_BYTES = 65536, 8, 16
  rule.width = 6 + 2 * PAGE_ENTRIES
  local OPEN, FIRST, NEXT, USED, OLDEST_MS, NEWEST_MS, LAST_PAGE = placesOf(rule)
  local limit, perMs, slack = rule.limit, rule.perMs, roundingSlack(rule.limit)

  local function pageField(entry, tag)
    return string.format('log:%d:%d', tag or rule.tag, floor(entry / PAGE_ENTRIES))
  end

  -- Returns its time and amount.
  local function readEntry(state, entry)
    local row = entry % PAGE_ENTRIES
    if entry - row + PAGE_ENTRIES >= state[NEXT] then return state[LAST_PAGE + 2 * row], state[LAST_PAGE + 2 * row + 1] end
    return struct.unpack('<dd', fields.get(pageField(entry)), row * ENTRY_BYTES + 1)
  end

  local function writeEntry(state, entry, timeMs, amount)
    local row = entry % PAGE_ENTRIES
    if entry - row + PAGE_ENTRIES >= state[NEXT] then
      state[LAST_PAGE + 2 * row], state[LAST_PAGE + 2 * row + 1] = timeMs, amount
      return
    end
    local name, offset = pageField(entry), row * ENTRY_BYTES
    local page = fields.get(name)
    fields.set(name, page:sub(1, offset) .. struct.pack('<dd', timeMs, amount) .. page:sub(offset + ENTRY_BYTES + 1))
  end

  local function appendEntry(state, timeMs, amount)
    local entry = state[NEXT]
    if entry == state[FIRST] then
      state[OLDEST_MS] = timeMs
    elseif entry % PAGE_ENTRIES == 0 then
      local format = '<' .. string.rep('dd', PAGE_ENTRIES)
      fields.set(pageField(entry - 1), struct.pack(format, unpack(state, LAST_PAGE, rule.at + rule.width)))
    end
    state[NEXT], state[NEWEST_MS] = entry + 1, timeMs
    writeEntry(state, entry, timeMs, amount)
  end

  local function dropOldest(state)
    local entry = state[FIRST]
    if entry + 1 == state[NEXT] then
      state[FIRST], state[NEXT], state[USED] = 0, 0, 0
      return
    end
    local _, amount = readEntry(state, entry)
    state[FIRST], state[USED], state[OLDEST_MS] = entry + 1, state[USED] - amount, (readEntry(state, entry + 1))
    if state[FIRST] % PAGE_ENTRIES == 0 then fields.set(pageField(entry), false) end
  end

  function rule.advance(state, nowMs)
    while state[NEXT] > 0 and state[OLDEST_MS] + perMs <= nowMs do dropOldest(state) end
  end

  function rule.inherit(state, siblingTag)
    local firstPage, lastPage = floor(state[FIRST] / PAGE_ENTRIES), floor((state[NEXT] - 1) / PAGE_ENTRIES)
    for entry = firstPage * PAGE_ENTRIES, lastPage * PAGE_ENTRIES - 1, PAGE_ENTRIES do
      fields.set(pageField(entry), fields.get(pageField(entry, siblingTag)))
    end
  end

  function rule.waitMs(state, amount, nowMs, refunded)
    local excess = state[USED] - (refunded and state[OPEN] or 0) + amount - limit - slack
    if excess <= 0 then return 0 end
    for entry = state[FIRST], state[NEXT] - 2 do
      local timeMs, charged = readEntry(state, entry)
      excess = excess - charged
      if excess <= 0 then return timeMs + perMs - nowMs end
    end
    return state[NEWEST_MS] + perMs - nowMs
  end

  function rule.charge(state, amount, nowMs)
    if amount == 0 then return nowMs end
    state[USED] = state[USED] + amount
    local newest = state[NEXT] - 1
    local charged = newest >= 0 and state[LAST_PAGE + 2 * (newest % PAGE_ENTRIES) + 1]
    local timeMs = state[NEXT] - state[FIRST] < EXACT_ENTRIES and nowMs or nowMs + perMs / 1000
    if charged and state[NEWEST_MS] >= nowMs then
      writeEntry(state, newest, state[NEWEST_MS], charged + amount)
    elseif charged == 0 then
      writeEntry(state, newest, timeMs, amount)
      state[NEWEST_MS] = timeMs
      if newest == state[FIRST] then state[OLDEST_MS] = timeMs end
    else
      appendEntry(state, timeMs, amount)
    end
    return state[NEWEST_MS]
  end

  function rule.refund(state, amount, mark)
    local low, high = state[FIRST], state[NEXT] - 1
    while low <= high do
      local middle = floor((low + high) / 2)
      local timeMs, charged = readEntry(state, middle)
      if timeMs == mark then
        local given = min(amount, charged)
        state[USED] = state[USED] - given
        return writeEntry(state, middle, timeMs, charged - given)
      end
      if timeMs < mark then low = middle + 1 else high = middle - 1 end
    end
  end

  rule.addDebt = rule.charge

  function rule.status(state, nowMs)
    local resetMs = 0
    for entry = state[USED] > slack and state[NEXT] - 1 or -1, state[FIRST], -1 do
      local timeMs, charged = readEntry(state, entry)
      resetMs = timeMs + perMs - nowMs
      if charged ~= 0 then break end
    end
    return statusOf(limit, limit - state[USED], resetMs)
  end

  function rule.idleAtMs(state)
    return state[NEXT] > 0 and state[NEWEST_MS] + perMs or 0
  end
end`;
