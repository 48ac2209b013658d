/**
 * Lua knows no time zones, so a long period comes with `rule.edges`: the starts of a few periods around the client's
 * time. If the server's time is outside them, the step is abandoned and the client sends the right ones.
 */
export const PERIODIC_LUA = /* lua */ `
local SINCE_MS, FIRST_COUNTER = 3, 4

-- Adds advance and idleAtMs, and returns the function that says how long until it renews.
local function makePeriodic(rule)
  local SEEN_MS = 2
  local perMs, edges, width = rule.perMs, rule.edges, rule.width

  local function periodAt(atMs)
    if not perMs then return 0, INFINITY end
    if not edges then
      local startMs = floor(atMs / perMs) * perMs
      return startMs, startMs + perMs
    end
    for index = 2, #edges do
      if edges[index - 1] <= atMs and atMs < edges[index] then return edges[index - 1], edges[index] end
    end
    error({ needsPeriodsAtMs = atMs })
  end

  function rule.advance(state, nowMs)
    if state[SEEN_MS] < periodAt(nowMs) then
      for field = FIRST_COUNTER, width do state[field] = 0 end
      state[SINCE_MS] = nowMs
    end
    state[SEEN_MS] = nowMs
  end

  function rule.idleAtMs(state)
    for field = FIRST_COUNTER, width do
      if state[field] > 0 then
        local _, endMs = periodAt(state[SEEN_MS])
        return endMs
      end
    end
    return 0
  end

  return function(nowMs)
    local _, endMs = periodAt(nowMs)
    return endMs - nowMs
  end
end`;
