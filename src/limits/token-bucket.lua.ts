export const TOKEN_BUCKET_LUA = /* lua */ `
function algorithms.tokenBucket(rule)
  local OPEN, USED, SEEN_MS, RATE_PER_MS = placesOf(rule)
  local capacity, ratePerMs = rule.capacity, rule.limit / rule.perMs
  local slack = roundingSlack(capacity, ratePerMs)

  function rule.advance(state, nowMs)
    local used = state[USED] - (nowMs - state[SEEN_MS]) * state[RATE_PER_MS]
    state[USED], state[SEEN_MS], state[RATE_PER_MS] = used > 0 and used or 0, nowMs, ratePerMs
  end

  function rule.waitMs(state, amount, _, refunded)
    local excess = state[USED] - (refunded and state[OPEN] or 0) + amount - capacity - slack
    return excess > 0 and excess / ratePerMs or 0
  end

  function rule.charge(state, amount)
    state[USED] = state[USED] + amount
    return 0
  end

  function rule.refund(state, amount)
    state[USED] = max(0, state[USED] - amount)
  end

  rule.addDebt = rule.charge

  function rule.status(state)
    return statusOf(capacity, capacity - state[USED], state[USED] / ratePerMs)
  end

  function rule.idleAtMs(state)
    return state[USED] > 0 and state[SEEN_MS] + state[USED] / state[RATE_PER_MS] or 0
  end
end`;
