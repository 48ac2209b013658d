import { DAY_MS } from '../time/duration.js';

export const ADAPTIVE_LUA = /* lua */ `
function algorithms.adaptive(rule)
  local OPEN, BACKLOG, DRAINED_MS, RATE, REVIEW_AT_MS, OUTCOMES, ERRORS, FLAGS = placesOf(rule)
  local drainBacklog, addToBacklog, takeFromBacklog = backlogOf(rule)
  local HELD_BACK, BEGAN_WITH_CUT = 1, 2
  local CLIMB_BELOW_ERROR_RATIO, EASE_ABOVE_ERROR_RATIO = 0.01, 0.05
  local BURST_MS, FORGET_AFTER_IDLE_MS, SLACK_MS = 1000, ${DAY_MS}, 1e-6
  local tuning = rule.tuning

  local function bounded(rate)
    return min(tuning.max, max(tuning.min, rate))
  end

  local function rateOf(state)
    return bounded(state[RATE] > 0 and state[RATE] or rule.limit)
  end

  local function drainMs(state, amount)
    return amount * rule.perMs / rateOf(state)
  end

  local function startInterval(state, startMs, flags)
    state[REVIEW_AT_MS] = startMs + tuning.intervalMs
    state[OUTCOMES], state[ERRORS], state[FLAGS] = 0, 0, flags
  end

  local function review(state, nowMs)
    local heldBack = state[FLAGS] % BEGAN_WITH_CUT
    if state[OUTCOMES] > 0 then
      local errorRatio = state[ERRORS] / state[OUTCOMES]
      local climbs = errorRatio < CLIMB_BELOW_ERROR_RATIO and heldBack > 0
      if climbs then state[RATE] = bounded(rateOf(state) * 11 / 10) end
      if errorRatio > EASE_ABOVE_ERROR_RATIO then state[RATE] = bounded(rateOf(state) * 9 / 10) end
    end
    local dueMs = state[REVIEW_AT_MS]
    local isOnSchedule = dueMs > 0 and nowMs < dueMs + tuning.intervalMs
    local isUnanswered = state[OUTCOMES] == 0 and state[DRAINED_MS] + state[BACKLOG] >= dueMs
    startInterval(state, isOnSchedule and dueMs or nowMs, isUnanswered and heldBack or 0)
  end

  local function cut(state, rateWhenSent, nowMs)
    local rate = rateOf(state)
    local intervalAgeMs = nowMs - (state[REVIEW_AT_MS] - tuning.intervalMs)
    local wasJustCut = state[FLAGS] >= BEGAN_WITH_CUT and intervalAgeMs < BURST_MS
    if wasJustCut or rateWhenSent > 1.5 * rate then return end
    state[RATE] = bounded(rate / 2)
    if state[BACKLOG] > 0 then state[BACKLOG] = state[BACKLOG] * rate / state[RATE] end
    startInterval(state, nowMs, BEGAN_WITH_CUT)
  end

  function rule.advance(state, nowMs)
    if nowMs >= state[REVIEW_AT_MS] then review(state, nowMs) end
    if nowMs >= state[DRAINED_MS] + FORGET_AFTER_IDLE_MS then state[RATE] = 0 end
    drainBacklog(state, 1, nowMs)
  end

  function rule.waitMs(state, _, _, refunded)
    return max(0, state[BACKLOG] - (refunded and drainMs(state, state[OPEN]) or 0) - SLACK_MS)
  end

  function rule.charge(state, amount, _, lateMs)
    addToBacklog(state, drainMs(state, amount), lateMs)
    return rateOf(state)
  end

  function rule.refund(state, amount)
    takeFromBacklog(state, drainMs(state, amount))
  end

  function rule.addDebt(state, amount)
    addToBacklog(state, drainMs(state, amount), 0)
  end

  function rule.heldBack(state)
    if state[FLAGS] % BEGAN_WITH_CUT == 0 then state[FLAGS] = state[FLAGS] + HELD_BACK end
  end

  function rule.applyFeedback(state, outcome, latencyMs, mark, nowMs)
    if outcome == 'throttled' then return cut(state, mark, nowMs) end
    state[OUTCOMES] = state[OUTCOMES] + 1
    if outcome == 'error' or latencyMs > tuning.targetLatencyMs then state[ERRORS] = state[ERRORS] + 1 end
  end

  function rule.status(state)
    local rate, backlogMs = rateOf(state), max(0, state[BACKLOG])
    return statusOf(rate, rate * (1 - backlogMs / rule.perMs), backlogMs)
  end

  function rule.idleAtMs(state)
    local hasLearned = state[RATE] > 0 or state[ERRORS] > 0 or state[OUTCOMES] * state[FLAGS] > 0
    local keptMs = max(state[BACKLOG], hasLearned and FORGET_AFTER_IDLE_MS or 0)
    return max(state[DRAINED_MS] + keptMs, state[REVIEW_AT_MS])
  end
end`;
