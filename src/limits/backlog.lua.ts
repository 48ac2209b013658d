export const BACKLOG_LUA = /* lua */ `
local function backlogOf(rule)
  local _, BACKLOG, DRAINED_MS = placesOf(rule)
  local LONGEST_CATCH_UP_MS = 1000

  local function drainBacklog(state, ratePerMs, nowMs)
    local backlog = state[BACKLOG] - (nowMs - state[DRAINED_MS]) * ratePerMs
    state[BACKLOG], state[DRAINED_MS] = max(backlog, -LONGEST_CATCH_UP_MS * ratePerMs), nowMs
  end

  local function addToBacklog(state, amount, catchUp)
    state[BACKLOG] = max(state[BACKLOG], -catchUp) + amount
  end

  local function takeFromBacklog(state, amount)
    if state[BACKLOG] > 0 then state[BACKLOG] = max(0, state[BACKLOG] - amount) end
  end

  return drainBacklog, addToBacklog, takeFromBacklog
end`;
