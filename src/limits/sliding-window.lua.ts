/**
 * The log is not a ring here. Entries are numbered as they come, and kept in pages: the newest page after the state's
 * numbers, and each full one in a field of its own, so that a decision rewrites one page at most.
 */
export const SLIDING_WINDOW_LUA = /* lua */ `
function twins.slidingWindow(rule, fields)
  local FIRST, NEXT, USED, OLDEST_MS, NEWEST_MS, LAST_PAGE = 2, 3, 4, 5, 6, 7
  local EXACT_ENTRIES, PAGE_ENTRIES, ENTRY_BYTES = 65536, 16, 16
  local limit, perMs, slack = rule.limit, rule.perMs, roundingSlack(rule.limit)
  local pack, unpack = struct.pack, struct.unpack
  rule.width, rule.endsInText = NEWEST_MS, true
  rule.addsUp = true

  local function pageField(entry)
    return 'log:' .. floor(entry / PAGE_ENTRIES) .. ':' .. rule.field
  end

  local function isOnLastPage(state, entry)
    return entry - entry % PAGE_ENTRIES + PAGE_ENTRIES >= state[NEXT]
  end

  local function pageOf(state, entry)
    return isOnLastPage(state, entry) and state[LAST_PAGE] or fields.get(pageField(entry))
  end

  -- Returns its time and amount.
  local function readEntry(state, entry)
    return unpack('<dd', pageOf(state, entry), entry % PAGE_ENTRIES * ENTRY_BYTES + 1)
  end

  local function writeEntry(state, entry, timeMs, amount)
    local page, offset = pageOf(state, entry), entry % PAGE_ENTRIES * ENTRY_BYTES
    page = page:sub(1, offset) .. pack('<dd', timeMs, amount) .. page:sub(offset + ENTRY_BYTES + 1)
    if isOnLastPage(state, entry) then state[LAST_PAGE] = page else fields.set(pageField(entry), page) end
  end

  local function appendEntry(state, timeMs, amount)
    local entry = state[NEXT]
    if entry == state[FIRST] then
      state[OLDEST_MS] = timeMs
    elseif entry % PAGE_ENTRIES == 0 then
      fields.set(pageField(entry - 1), state[LAST_PAGE])
      state[LAST_PAGE] = ''
    end
    state[NEXT], state[NEWEST_MS] = entry + 1, timeMs
    state[LAST_PAGE] = state[LAST_PAGE] .. pack('<dd', timeMs, amount)
  end

  local function dropOldest(state)
    local entry = state[FIRST]
    if entry + 1 == state[NEXT] then
      state[FIRST], state[NEXT], state[USED], state[LAST_PAGE] = 0, 0, 0, ''
      return
    end
    local _, amount = readEntry(state, entry)
    state[FIRST], state[USED], state[OLDEST_MS] = entry + 1, state[USED] - amount, (readEntry(state, entry + 1))
    if state[FIRST] % PAGE_ENTRIES == 0 then fields.set(pageField(entry), false) end
  end

  function rule.advance(state, nowMs)
    while state[NEXT] > 0 and state[OLDEST_MS] + perMs <= nowMs do dropOldest(state) end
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
    local charged = newest >= 0 and select(2, readEntry(state, newest))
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
