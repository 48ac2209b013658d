import { APPLIED, CORRECTIONS, FAILED, FREED, KEY_PREFIX, NEEDS_PERIODS, OPS, OUTCOMES } from './protocol.js';

const quoted = (names: readonly string[]): string => names.map((name) => `'${name}'`).join(', ');

/** Returns the function that serves a call. It applies each key's steps as request.ts wrote them, and answers for reply.ts. */
export const MAIN_LUA = /* lua */ `
local OPS, OUTCOMES = { ${quoted(OPS)} }, { ${quoted(OUTCOMES)} }
local APPLIED, FREED, FAILED, NEEDS_PERIODS = ${APPLIED}, ${FREED}, ${FAILED}, ${NEEDS_PERIODS}
-- A settle that adds debt keeps its key this long. The debt may drain sooner, and if the key's receipt expired with it,
-- a resent settle would be charged twice.
local DEBT_RECEIPT_MS = 60000

-- Setting up a plan costs more than a decision does, so plans are kept by their JSON. When there are too many, all go.
local MOST_PLANS = 1024
local plans, planCount = {}, 0

local function setUpPlan(json)
  local rules, at = cjson.decode(json), FIRST_LABEL
  rules.budgets = {}
  for _, rule in ipairs(rules) do
    rule.at = at
    algorithms[rule.kind](rule, fields)
    rule.lastAt = at + rule.width
    rule.label, rule.isBudget, at = rule.tag * WIDTHS + rule.width, rule.kind == 'budget', rule.lastAt + 1
    rules.recordsLeases = rules.recordsLeases or rule.holds
    if rule.isBudget then rules.hasBudget, rules.budgets[#rules.budgets + 1] = true, rule end
  end
  -- In a key's record, the states of other plans and of credit start here.
  rules.nextAt = at
  if planCount == MOST_PLANS then plans, planCount = {}, 0 end
  plans[json], planCount = rules, planCount + 1
  return rules
end

function steps.take(serial, askCount, line)
  if serverMs >= nextExpiryMs then dropAllExpired() end
  local size, hasBudget, isBehindLine = #plan, plan.hasBudget, isPosted(line)
  local endsAt = cursor + askCount * 8 * (size + 3 + (hasBudget and size or 0))
  write(generation)
  for ask = 1, askCount do
    local amounts = { unpackBytes(DOUBLES[size + 3], input, cursor) }
    local lateMs, withStatus, mayRelease = amounts[size + 1], amounts[size + 2], amounts[size + 3]
    cursor = amounts[size + 4]
    local reclaimRefunds = hasBudget and readList(size)
    local isGranted = not isBehindLine and fits(amounts)
    if isGranted then
      charge(amounts, lateMs)
      if plan.recordsLeases then openLease(serial + ask - 1, amounts, reclaimRefunds) end
      if mayRelease == 1 then release(amounts, {}) end
    else
      deny(amounts)
    end
    if withStatus == 1 then writeStatuses() end
    if not isGranted then break end
  end
  cursor = endsAt
end

function steps.settle(serial, lease, chargedIn)
  local size, wasReleased, outcome, latencyMs = #plan
  wasReleased, outcome, latencyMs, cursor = unpackBytes('<ddd', input, cursor)
  local amounts, marks, actual = readList(size), readList(size), readList(size)
  local reclaimRefunds = plan.hasBudget and readList(size)
  exists, wasFreed = true, true
  local refundable = chargedIn == generation
  local mustRelease = refundable and wasReleased == 0
  local wasOpen = mustRelease and lease > 0 and closeLease(lease)
  -- A settle that finds its lease open cannot have been applied before, so it need not read the receipt.
  if not wasOpen and isRepeat(serial) then return end
  writeReceipt(serial)
  if wasOpen or (mustRelease and lease == 0) then
    release(amounts, marks)
  elseif mustRelease then
    if reclaimRefunds then undoRefunds(reclaimRefunds, marks) end
  elseif wasReleased == 0 and plan.hasBudget then
    dropLostHolds(amounts, marks)
  end
  if correct(amounts, marks, actual, refundable, OUTCOMES[outcome], latencyMs) then
    keepUntil(nowMs + DEBT_RECEIPT_MS)
  end
  if plan.hasBudget then payWithCredit() end
end

function steps.abandon(_, leaseCount)
  for _ = 1, leaseCount do
    local stored = closeLease(readNumber())
    if stored then
      local amounts, marks = chargeOf(stored)
      release(amounts, marks)
      correct(amounts, marks, {}, true)
      wasFreed = true
    end
  end
end

function steps.renew(_, leaseCount)
  for _ = 1, leaseCount do renewLease(readNumber()) end
end

function steps.inspect(_, hasAmounts, line)
  if serverMs >= nextExpiryMs then dropAllExpired() end
  writeStatuses()
  if hasAmounts == 0 then return end
  write(isPosted(line) and 1 or 0)
  writeWaits(readList(#plan))
end

function steps.adjust(_, index, count)
  local values = readList(count)
  values[count + 1] = nil
  local answer = plan[index].adjust and plan[index].adjust(state, values, nowMs) or {}
  write(#answer)
  for _, number in ipairs(answer) do write(number) end
  exists, wasFreed, wasCorrected = true, true, wasCorrected or plan[index].isBudget
end

function steps.pause(_, durationMs)
  exists, pausedUntilMs = true, max(pausedUntilMs, nowMs + durationMs)
  keepUntil(pausedUntilMs)
end

function steps.resume()
  pausedUntilMs, wasFreed = 0, true
end

function steps.grant(_, tag)
  checkEvictionPolicy()
  write(addGrant(placeOfState(tag, BUDGET_WIDTH), readList(3)) and 1 or 0)
  exists, wasFreed, keptUntilMs = true, true, INFINITY
end

function steps.touch() end

local keys, keyIndex, endsAt, sizeBefore, fault

-- A step's code, its serial, its plan's place and its two arguments.
local STEP_HEAD = '<ddddd'

local function applyToNote()
  while cursor < endsAt do
    local op, _, first, second
    op, _, _, first, second, cursor = unpackBytes(STEP_HEAD, input, cursor)
    noteSteps[OPS[op]](first, second)
  end
end

local function applyToHash()
  wasFreed, wasReset, wasCorrected = false, false, false
  readRecord(call('HGET', key, 'record'))
  while cursor < endsAt do
    local op, serial, planPlace, first, second
    op, serial, planPlace, first, second, cursor = unpackBytes(STEP_HEAD, input, cursor)
    if planPlace > 0 then
      local json = textAt(planPlace)
      usePlan(plans[json] or setUpPlan(json))
      if plan.hasBudget then lend() end
    end
    if generation == 0 then generation = serial end
    steps[OPS[op]](serial, first, second)
  end
  saveKey()
  if wasFreed then
    output[sizeBefore + 1] = FREED
    -- A user who may not publish still gets exact limits.
    redis.pcall('PUBLISH', key, owner)
  end
  if wasCorrected then
    local prefix, id = key:match('^(.-${KEY_PREFIX})(key:.*)')
    redis.pcall('PUBLISH', prefix .. '${CORRECTIONS}', owner .. ' ' .. id)
  end
end

local function applyBatches()
  while keyIndex < #keys do
    keyIndex, sizeBefore = keyIndex + 1, outputSize
    local firstOp
    endsAt, firstOp = unpackBytes('<dd', input, cursor)
    key, cursor = keys[keyIndex], cursor + 8
    write(APPLIED)
    if noteSteps[OPS[firstOp]] then applyToNote() else applyToHash() end
  end
end

-- Redis's pcall would turn a thrown table into text.
local function keepFault(thrown)
  fault = thrown
end

local function writeFault()
  cursor, outputSize = endsAt, sizeBefore
  local isTable = type(fault) == 'table'
  if isTable and fault.needsPeriodsAtMs then
    write(NEEDS_PERIODS)
    write(fault.needsPeriodsAtMs)
  else
    write(FAILED)
    writeText(isTable and fault.err or tostring(fault))
  end
end

return function(givenKeys, givenArguments)
  startReading(givenArguments)
  readClock()
  keys, keyIndex, knownPolicy, sparedKeys = givenKeys, 0, nil, 0
  -- A fault ends one key's batch, and the next goes on.
  while not xpcall(applyBatches, keepFault) do writeFault() end
  write(sparedKeys)
  return reply()
end`;
