export const FIXED_WINDOW_LUA = /* lua */ `
function algorithms.fixedWindow(rule)
  local OPEN, _, SINCE_MS, _, USED = placesOf(rule)
  local limit, slack = rule.limit, roundingSlack(rule.limit)
  local renewsInMs = makePeriodic(rule)

  function rule.used(state)
    return state[USED]
  end

  function rule.waitMs(state, amount, nowMs, refunded)
    local used = state[USED] - (refunded and state[OPEN] or 0)
    return used + amount <= limit + slack and 0 or renewsInMs(nowMs)
  end

  function rule.charge(state, amount)
    state[USED] = state[USED] + amount
    return state[SINCE_MS]
  end

  function rule.refund(state, amount, mark)
    if mark == state[SINCE_MS] then state[USED] = max(0, state[USED] - amount) end
  end

  rule.addDebt = rule.charge

  function rule.status(state, nowMs)
    return statusOf(limit, limit - state[USED], rule.idleAtMs(state) - nowMs)
  end
end`;
