/** On the key in hand. A credit's log of grants is a field of its own, and is read only at a grant or an expiry. */
export const CREDIT_LUA = /* lua */ `
local NEXT_EXPIRY_MS = PAST_LEFT_NANOS

local function grantsField(at)
  return string.format('grants:%d', floor(state[at] / WIDTHS))
end

-- Each is the hash of an id, when it expires, and the most that can be left of it.
local function readLots(at)
  local lots, stored = {}, fields.get(grantsField(at)) or ''
  for offset = 1, #stored, 24 do
    local idHash, expiresMs, nanos = unpackBytes('<ddd', stored, offset)
    lots[#lots + 1] = { idHash, expiresMs, nanos }
  end
  return lots
end

local function writeLots(at, lots)
  local parts = {}
  for index, lot in ipairs(lots) do parts[index] = pack('<ddd', lot[1], lot[2], lot[3]) end
  fields.set(grantsField(at), table.concat(parts))
end

local function creditLeftNanos(at)
  return max(0, state[at + CREDITED_NANOS] - state[at + SPENT_NANOS])
end

local function expire(at)
  local lots, unclaimedNanos = readLots(at), creditLeftNanos(at)
  table.sort(lots, function(a, b) return a[2] > b[2] end)
  state[at + NEXT_EXPIRY_MS] = INFINITY
  for _, lot in ipairs(lots) do
    lot[3] = lot[2] > nowMs and min(lot[3], unclaimedNanos) or 0
    unclaimedNanos = unclaimedNanos - lot[3]
    if lot[3] > 0 then state[at + NEXT_EXPIRY_MS] = lot[2] end
  end
  if unclaimedNanos > 0 then addNanos(state, at, SPENT_NANOS, unclaimedNanos) end
  writeLots(at, lots)
  return lots
end

local function addGrant(at, lot)
  for _, known in ipairs(readLots(at)) do
    if known[1] == lot[1] then return false end
  end
  if state[at + ENDS_MS] == 0 then state[at + SINCE_MS] = nowMs end
  state[at + ENDS_MS] = INFINITY
  local lots = expire(at)
  lots[#lots + 1] = lot
  writeLots(at, lots)
  addNanos(state, at, CREDITED_NANOS, lot[3])
  state[at + NEXT_EXPIRY_MS] = 0
  return true
end

local function restoreGrants(at, lots)
  local isListed = {}
  for _, lot in ipairs(lots) do isListed[lot[1]] = true end
  for _, lot in ipairs(readLots(at)) do
    if not isListed[lot[1]] then lots[#lots + 1] = lot end
  end
  writeLots(at, lots)
  state[at + NEXT_EXPIRY_MS] = 0
end

local function pastOwedNanos(rule)
  return max(0, -state[rule.at + PAST_LEFT_NANOS])
end

-- It also notes how each budget stands, for payWithCredit.
local function lend()
  for index = 1, #plan.budgets do
    local rule = plan.budgets[index]
    local at = findLabel(rule.creditTag * WIDTHS + BUDGET_WIDTH, plan.nextAt)
    local owedNanos = at and -state[rule.at + CREDIT_NANOS] or 0
    if owedNanos > 0 then addNanos(state, at, SPENT_NANOS, min(owedNanos, creditLeftNanos(at))) end
    if at and nowMs >= state[at + NEXT_EXPIRY_MS] then expire(at) end
    state[rule.at + CREDIT_NANOS], rule.creditAt = at and creditLeftNanos(at) or 0, at
    if at then rule.spentBeforeNanos, rule.pastOwedBeforeNanos = state[rule.at + SPENT_NANOS], pastOwedNanos(rule) end
  end
end

local function partOf(changeNanos, nanos)
  return max(min(0, changeNanos), min(nanos, max(0, changeNanos)))
end

local function neededNanos(rule)
  local changeNanos = state[rule.at + SPENT_NANOS] - rule.spentBeforeNanos
  local mostNanos = changeNanos > 0 and max(0, -rule.ownLeftNanos(state)) or -state[rule.at + CREDITED_NANOS]
  return partOf(changeNanos, mostNanos) + pastOwedNanos(rule) - rule.pastOwedBeforeNanos
end

-- Pays for what the budgets have spent since the last lend.
local function payWithCredit()
  local paidNanos
  for index = 1, #plan.budgets do
    local rule = plan.budgets[index]
    local at = rule.creditAt
    if at then
      paidNanos = paidNanos or {}
      paidNanos[at] = min(creditLeftNanos(at), max(paidNanos[at] or -INFINITY, neededNanos(rule)))
    end
  end
  if not paidNanos then return end
  for at, nanos in pairs(paidNanos) do
    if nanos ~= 0 then addNanos(state, at, SPENT_NANOS, nanos) end
    if nanos < 0 then state[at + NEXT_EXPIRY_MS] = 0 end
  end
  for _, rule in ipairs(plan.budgets) do
    local nanos = paidNanos[rule.creditAt] or 0
    if nanos ~= 0 then
      local thisPeriodNanos = nanos - (pastOwedNanos(rule) - rule.pastOwedBeforeNanos)
      addNanos(state, rule.at, CREDITED_NANOS, partOf(state[rule.at + SPENT_NANOS] - rule.spentBeforeNanos, thisPeriodNanos))
    end
  end
  lend()
end`;
