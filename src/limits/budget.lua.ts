import { BUDGET_WIDTH } from './budget.js';

export const BUDGET_LUA = /* lua */ `
local NANOS, BUDGET_WIDTH = 1e9, ${BUDGET_WIDTH}
-- A budget's fields are this far from its label. They are not tied to a rule's place, because a process with other
-- limits must be able to reclaim a dead one's hold, and to write back a backup.
local _, SEEN_MS, SINCE_MS, ENDS_MS, SPENT_NANOS, HELD_NANOS, CREDITED_NANOS, PAST_HELD_NANOS, PAST_LEFT_NANOS,
  CREDIT_NANOS, LOST_HELD_NANOS, LOST_UNTIL_MS, REVISION, FIRST_RESTORED = countUp(1, BUDGET_WIDTH)
local BACKED_UP = { REVISION, SPENT_NANOS, CREDITED_NANOS, LOST_HELD_NANOS }

local function toNanos(amount)
  local nanos = amount * NANOS
  return nanos > 1 and round(nanos) or nanos > 0 and 1 or 0
end

-- A budget of format 1 ends with what is held.
local function hasAllFields(state, at)
  return state[at] % WIDTHS == BUDGET_WIDTH
end

local function addNanos(state, at, field, nanos)
  local sum = state[at + field] + nanos
  state[at + field] = sum > 0 and sum or 0
  if hasAllFields(state, at) then state[at + REVISION] = state[at + REVISION] + 1 end
end

local function allHeldNanos(state, at)
  return state[at + HELD_NANOS] + state[at + LOST_HELD_NANOS]
end

local function lapsedNanos(state, at)
  return state[at + SEEN_MS] < state[at + LOST_UNTIL_MS] and 0 or state[at + LOST_HELD_NANOS]
end

local function spend(state, at, nanos, mark)
  if mark == state[at + SINCE_MS] then
    addNanos(state, at, SPENT_NANOS, nanos)
  elseif hasAllFields(state, at) then
    state[at + PAST_LEFT_NANOS] = state[at + PAST_LEFT_NANOS] - nanos
  end
end

local function releaseHold(state, at, amount, mark)
  local nanos = toNanos(amount)
  if mark == state[at + SINCE_MS] then
    addNanos(state, at, HELD_NANOS, -nanos)
  elseif hasAllFields(state, at) then
    addNanos(state, at, PAST_HELD_NANOS, -nanos)
  end
  spend(state, at, nanos, mark)
end

function algorithms.budget(rule)
  local at, limitNanos = rule.at, toNanos(rule.limit)
  local renewsInMs = makePeriodic(rule)
  local zeroCounters = rule.renew

  function rule.ownLeftNanos(state)
    return limitNanos - state[at + SPENT_NANOS] + state[at + CREDITED_NANOS]
  end

  local function leftNanos(state, refunded)
    local pastShortNanos = state[at + PAST_HELD_NANOS] - max(0, state[at + PAST_LEFT_NANOS])
    local creditNanos = state[at + CREDIT_NANOS] - (refunded and 0 or max(0, pastShortNanos))
    local ownNanos = rule.ownLeftNanos(state)
    local unspentNanos = creditNanos > 0 and max(0, ownNanos) + creditNanos or ownNanos
    return unspentNanos - (refunded and lapsedNanos(state, at) or allHeldNanos(state, at))
  end

  function rule.used(state)
    return state[at + SPENT_NANOS] + allHeldNanos(state, at)
  end

  function rule.renew(state)
    local afterLostNanos = max(0, rule.ownLeftNanos(state)) - state[at + LOST_HELD_NANOS]
    local heldNanos, ownNanos = state[at + HELD_NANOS], max(0, afterLostNanos)
    local olderNanos = state[at + PAST_HELD_NANOS]
    if olderNanos > 0 then
      ownNanos = min(ownNanos, heldNanos) + min(max(0, state[at + PAST_LEFT_NANOS]), olderNanos)
      heldNanos = heldNanos + olderNanos
    end
    zeroCounters(state)
    state[at + PAST_HELD_NANOS], state[at + PAST_LEFT_NANOS] = heldNanos, ownNanos
    state[at + CREDIT_NANOS] = min(0, afterLostNanos)
  end

  function rule.waitMs(state, amount, nowMs, refunded)
    local nanos = toNanos(amount)
    if nanos <= leftNanos(state, refunded) then return 0 end
    return nanos > limitNanos + state[at + CREDIT_NANOS] and INFINITY or renewsInMs(nowMs)
  end

  function rule.charge(state, amount)
    addNanos(state, at, HELD_NANOS, toNanos(amount))
    return state[at + SINCE_MS]
  end

  function rule.release(state, amount, mark)
    releaseHold(state, at, amount, mark)
  end

  function rule.refund(state, amount, mark)
    spend(state, at, -toNanos(amount), mark)
  end

  function rule.undoRefund(state, amount, mark)
    spend(state, at, toNanos(amount), mark)
  end

  function rule.addDebt(state, amount)
    addNanos(state, at, SPENT_NANOS, toNanos(amount))
  end

  function rule.inherit(state)
    addNanos(state, at, SPENT_NANOS, state[at + HELD_NANOS])
    state[at + HELD_NANOS], state[at + PAST_HELD_NANOS] = 0, 0
  end

  function rule.overrun(charged, actual)
    return (toNanos(actual) - toNanos(charged)) / NANOS
  end

  function rule.adjust(state, values, nowMs)
    local wasSpent, spentNanos = (state[at + SPENT_NANOS] + lapsedNanos(state, at)) / NANOS, toNanos(values[1] or 0)
    addNanos(state, at, LOST_HELD_NANOS, -lapsedNanos(state, at))
    state[at + SPENT_NANOS], state[at + CREDITED_NANOS] = spentNanos, min(state[at + CREDITED_NANOS], spentNanos)
    state[at + REVISION] = max(state[at + REVISION] + 1, floor(nowMs * 1000))
    for index, field in ipairs(BACKED_UP) do state[at + FIRST_RESTORED + index - 1] = state[at + field] end
    return { wasSpent }
  end

  function rule.status(state, nowMs)
    local remaining = max(0, leftNanos(state, false)) / NANOS
    local resetMs = ceil(rule.perMs and renewsInMs(nowMs) or rule.idleAtMs(state))
    local spentNanos = state[at + SPENT_NANOS] + lapsedNanos(state, at)
    local heldNanos = allHeldNanos(state, at) - lapsedNanos(state, at)
    return rule.limit, remaining, resetMs, spentNanos / NANOS, heldNanos / NANOS, state[at + CREDIT_NANOS] / NANOS
  end
end`;
