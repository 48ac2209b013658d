/** ../steps.ts in Lua, on the plan in use. A denial goes back as raw waits, which reply.ts puts into words. */
export const STEPS_LUA = /* lua */ `
local BEHIND_LEASES_HINT_MS = 1000

local function waitMs(index, amount, refunded)
  local rule = plan[index]
  if amount > rule.capacity then return INFINITY end
  local ms = rule.waitMs(state, amount, nowMs, refunded)
  return ms > 0 and ms + (nowMs - clockMs) or 0
end

local function fits(amounts)
  if pausedUntilMs > nowMs then return false end
  for index = 1, #plan do
    local rule, amount = plan[index], amounts[index]
    if amount > rule.capacity or rule.waitMs(state, amount, nowMs, false) > 0 then return false end
  end
  return true
end

-- Writes the pause and each limit's two waits. Returns the slowest limit, unless waiting is no use.
local function writeWaits(amounts)
  local pausedForMs = pausedUntilMs > nowMs and pausedUntilMs - nowMs + (nowMs - clockMs) or 0
  local blamed, longestMs, isFinal = nil, ceil(pausedForMs), false
  write(pausedForMs)
  for index, rule in ipairs(plan) do
    local wakeInMs = waitMs(index, amounts[index], false)
    local leastWaitMs = wakeInMs > 0 and waitMs(index, amounts[index], true) or 0
    write(wakeInMs)
    write(leastWaitMs)
    local statedMs = ceil(rule.holds and leastWaitMs == 0 and min(wakeInMs, BEHIND_LEASES_HINT_MS) or wakeInMs)
    isFinal = isFinal or leastWaitMs == INFINITY or (rule.holds and leastWaitMs > 0)
    if statedMs > longestMs then blamed, longestMs = index, statedMs end
  end
  return not isFinal and blamed
end

local function writeStatuses()
  for index = 1, #plan do
    local rule = plan[index]
    local limit, remaining, resetMs, spent, held, credit = rule.status(state, nowMs)
    write(limit)
    write(remaining)
    write(resetMs > 0 and resetMs + ceil(nowMs - clockMs) or resetMs)
    if rule.isBudget then
      write(spent)
      write(held)
      write(credit)
    end
  end
end

-- Charges every limit. Writes 1, which says that the ask was granted, and then each limit's mark.
local function charge(amounts, lateMs)
  local at = outputSize + 1
  exists, output[at], outputSize = true, 1, at + #plan
  for index = 1, #plan do
    local rule, amount = plan[index], amounts[index]
    local OPEN = rule.at + 1
    state[OPEN] = state[OPEN] + amount
    output[at + index] = rule.charge(state, amount, nowMs, lateMs)
  end
end

-- Writes 0, which says that the ask was denied, and then why.
local function deny(amounts)
  write(0)
  local blamed = writeWaits(amounts)
  if blamed and plan[blamed].heldBack then plan[blamed].heldBack(state) end
end

local function release(amounts, marks)
  for index = 1, #plan do
    local rule, amount = plan[index], amounts[index]
    local OPEN = rule.at + 1
    state[OPEN] = state[OPEN] > amount and state[OPEN] - amount or 0
    if rule.release then rule.release(state, amount, marks[index]) end
  end
end

local function undoRefunds(refunds, marks)
  for index, rule in ipairs(plan) do
    if rule.undoRefund then rule.undoRefund(state, refunds[index], marks[index]) end
  end
end

-- Returns whether it added debt.
local function correct(amounts, marks, actual, refundable, outcome, latencyMs)
  local addedDebt = false
  for index = 1, #plan do
    local rule, charged, cost = plan[index], amounts[index], actual[index] or 0
    local overrun = rule.overrun and rule.overrun(charged, cost) or cost - charged
    if overrun > 0 then
      rule.addDebt(state, overrun, nowMs)
      addedDebt = true
    elseif overrun < 0 and refundable then
      rule.refund(state, -overrun, marks[index], nowMs)
    end
    if outcome and rule.applyFeedback then rule.applyFeedback(state, outcome, latencyMs, marks[index], nowMs) end
  end
  return addedDebt
end`;
