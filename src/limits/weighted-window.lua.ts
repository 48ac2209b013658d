export const WEIGHTED_WINDOW_LUA = /* lua */ `
function algorithms.weightedWindow(rule)
  local OPEN, CURRENT, PREVIOUS, SEEN_MS, PER_MS = placesOf(rule)
  local limit, perMs = rule.limit, rule.perMs
  local slack = roundingSlack(limit, limit / perMs)

  local function startOf(atMs)
    return floor(atMs / perMs) * perMs
  end

  function rule.advance(state, nowMs)
    local startMs = startOf(nowMs)
    if state[SEEN_MS] < startMs then
      state[PREVIOUS] = state[SEEN_MS] >= startMs - perMs and state[CURRENT] or 0
      state[CURRENT] = 0
    end
    state[SEEN_MS], state[PER_MS] = nowMs, perMs
  end

  function rule.waitMs(state, amount, nowMs, refunded)
    local open = refunded and state[OPEN] or 0
    local current = max(0, state[CURRENT] - open)
    local previous = state[PREVIOUS] - max(0, open - state[CURRENT])
    local room = limit + slack - amount
    local leftMs = startOf(nowMs) + perMs - nowMs
    if current > room then return leftMs + perMs * (1 - room / current) end
    return previous > 0 and max(0, leftMs - perMs * (room - current) / previous) or 0
  end

  function rule.charge(state, amount, nowMs)
    state[CURRENT] = state[CURRENT] + amount
    return nowMs
  end

  function rule.refund(state, amount, mark, nowMs)
    local startMs = startOf(nowMs)
    if mark < startMs - perMs then return end
    local counter = mark < startMs and PREVIOUS or CURRENT
    state[counter] = max(0, state[counter] - amount)
  end

  rule.addDebt = rule.charge

  function rule.status(state, nowMs)
    local overlap = (startOf(nowMs) + perMs - nowMs) / perMs
    local used = state[CURRENT] + state[PREVIOUS] * overlap
    return statusOf(limit, limit - used, rule.idleAtMs(state) - nowMs)
  end

  function rule.idleAtMs(state)
    if state[CURRENT] == 0 and state[PREVIOUS] == 0 then return 0 end
    return (floor(state[SEEN_MS] / state[PER_MS]) + (state[CURRENT] > 0 and 2 or 1)) * state[PER_MS]
  end
end`;
