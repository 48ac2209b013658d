import { LOST_HOLD_MS } from '../../limits/budget.js';
import { PERIODS_PER_FAMILY } from '../shared/format.js';

/** ../sqlite/backup.ts in Lua; its comments give the rules. `reset` is here too, since no older backup may undo one. */
export const BACKUP_LUA = /* lua */ `
local function isCredit(at)
  return state[at] < ${PERIODS_PER_FAMILY} * WIDTHS
end

-- The key stays for its credit, and to remember the reset while a backup from before it could be of use.
local function reset(atMs, untilMs)
  local credits = {}
  for _, at in ipairs(moneyPlaces()) do
    untilMs = max(untilMs, state[at + ENDS_MS])
    if isCredit(at) then credits[{ unpack(state, at, at + BUDGET_WIDTH) }] = readLots(at) end
  end
  readRecord(nil)
  wasReset, wasFreed = true, true
  if untilMs <= nowMs then return end
  exists, keptUntilMs = true, untilMs
  setKeyFact(RESET_AT_MS, atMs)
  for numbers, lots in pairs(credits) do
    local at = #state + 1
    for offset, number in ipairs(numbers) do state[at + offset - 1] = number end
    writeLots(at, lots)
  end
end

function steps.reset()
  reset(max(nowMs, keyFact(RESET_AT_MS) + 1e-3), 0)
  wasCorrected = exists
end

-- This and restore run with every step on a budget, so they make no tables and few calls.
function steps.backUp()
  local out, lengthAt, at, resetAtMs = output, outputSize + 1, FIRST_LABEL, keyFact(RESET_AT_MS)
  putPlanAway()
  out[lengthAt + 1], out[lengthAt + 2], out[lengthAt + 3] = generation, resetAtMs, keptUntilMs
  outputSize = lengthAt + 3
  while state[at] do
    local width, size = state[at] % WIDTHS, outputSize
    if width == BUDGET_WIDTH and isInUse(at) then
      out[size + 1], out[size + 2], out[size + 3] = (state[at] - width) / WIDTHS, state[at + SINCE_MS], state[at + ENDS_MS]
      out[size + 4], out[size + 5], out[size + 6] = state[at + REVISION], state[at + SPENT_NANOS], state[at + CREDITED_NANOS]
      out[size + 7], outputSize = allHeldNanos(state, at), size + 8
      if isCredit(at) then
        for _, lot in ipairs(readLots(at)) do
          for _, number in ipairs(lot) do write(number) end
        end
      end
      out[size + 8] = outputSize - (size + 8)
    end
    at = at + 1 + width
  end
  out[lengthAt] = outputSize - lengthAt
end

local function restoreState(at, sinceMs, endsMs, isSameGeneration, revision, ...)
  local isMissing = state[at + ENDS_MS] <= sinceMs
  if isMissing then
    for field = 1, BUDGET_WIDTH do state[at + field] = 0 end
    state[at + SEEN_MS], state[at + SINCE_MS], state[at + ENDS_MS] = nowMs, max(nowMs, sinceMs + 1), endsMs
  end
  local isSameCount = state[at + SINCE_MS] == sinceMs
  if not isMissing and not isSameCount and isSameGeneration then return false end
  if revision <= state[at + (isSameCount and REVISION or FIRST_RESTORED)] then return false end
  local counts = { revision, ... }
  for index, field in ipairs(BACKED_UP) do
    local restoredAt = at + FIRST_RESTORED + index - 1
    local known = state[isSameCount and at + field or restoredAt]
    state[at + field], state[restoredAt] = max(0, state[at + field] + counts[index] - known), counts[index]
  end
  state[at + LOST_UNTIL_MS] = nowMs + ${LOST_HOLD_MS}
  return true
end

local function withFullRefunds(lease)
  local charges, refunds = lease:sub(1, 8), ''
  for offset = 9, #lease, CHARGED_BYTES do
    local label, entry, amount, mark = unpackBytes(CHARGED, lease, offset)
    if entry ~= REFUND then charges = charges .. pack(CHARGED, label, entry, amount, mark) end
    if entry == HOLD then refunds = refunds .. pack(CHARGED, label, REFUND, amount, mark) end
  end
  return charges .. refunds
end

function steps.restore(serial, length)
  local endsAt = cursor + 8 * length
  local savedGeneration, savedResetAtMs, savedKeptUntilMs = unpackBytes('<ddd', input, cursor)
  cursor = cursor + 3 * 8
  local resetAtMs = keyFact(RESET_AT_MS)
  if savedResetAtMs < resetAtMs or savedKeptUntilMs <= nowMs then
    cursor = endsAt
    return write(0)
  end
  local hadLost = savedResetAtMs > resetAtMs
  if hadLost then reset(savedResetAtMs, savedKeptUntilMs) end
  local isSameGeneration = savedGeneration == generation
  while cursor < endsAt do
    local tag, sinceMs, endsMs, revision, spent, credited, held, logLength, logAt = unpackBytes('<dddddddd', input, cursor)
    local at = endsMs > nowMs and placeOfState(tag, BUDGET_WIDTH)
    if at and restoreState(at, sinceMs, endsMs, isSameGeneration, revision, spent, credited, held) then
      local lots = {}
      cursor = logAt
      for index = 1, logLength / 3 do lots[index] = readList(3) end
      if #lots > 0 then restoreGrants(at, lots) end
      keepUntil(endsMs)
      exists, hadLost = true, true
    end
    cursor = logAt + 8 * logLength
  end
  if hadLost and isSameGeneration then
    generation = serial
    for _, name in ipairs(fields.names()) do
      local stored = name:find('^lease:') and fields.get(name)
      if stored then fields.set(name, withFullRefunds(stored)) end
    end
  end
  write(hadLost and 1 or 0)
end

-- The key has forgotten this charge. Unless a reset or a renewal is why, its budgets free the hold that was written
-- back, and are owed the whole cost.
local function dropLostHolds(amounts, marks)
  local resetAtMs = keyFact(RESET_AT_MS)
  for index, rule in ipairs(plan) do
    if rule.isBudget and (resetAtMs == 0 or marks[index] > resetAtMs) and rule.isInPeriod(marks[index]) then
      addNanos(state, rule.at, LOST_HELD_NANOS, -toNanos(amounts[index]))
      amounts[index] = 0
    end
  end
end`;
