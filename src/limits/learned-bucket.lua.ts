import { KEPT_MS, Refill, TRANSIT_MS } from './learned-bucket.js';

export const LEARNED_BUCKET_LUA = /* lua */ `
function algorithms.learnedBucket(rule)
  local CONTINUOUS, FIXED, CAUTIOUS = ${Refill.continuous}, ${Refill.fixed}, ${Refill.cautious}
  local TRANSIT_MS, KEPT_MS = ${TRANSIT_MS}, ${KEPT_MS}
  local _, REFILL, SIZE, PERIOD_MS, MARGIN, LEVEL, CHARGED, OWED,
    RESET_AT_MS, SEEN_MS, CHARGED_AT_MS, READ_AT_MS, FULL_AT_MS = placesOf(rule)

  local function resetIfDue(state, nowMs)
    local lateMs = nowMs - state[RESET_AT_MS]
    if lateMs < 0 then return end
    local periodMs = state[PERIOD_MS]
    local owedUntilMs = state[CHARGED_AT_MS] + periodMs
    local owed = owedUntilMs > nowMs and state[OWED] or 0
    state[LEVEL] = state[SIZE] - owed
    state[OWED] = 0
    if owed > 0 then state[RESET_AT_MS] = owedUntilMs end
    if state[REFILL] == FIXED then state[RESET_AT_MS] = nowMs + periodMs - math.fmod(lateMs, periodMs) end
  end

  local function msUntil(state, wanted, nowMs)
    local size = state[SIZE]
    local slack = roundingSlack(size)
    local lack = wanted - state[LEVEL]
    if lack <= slack then return 0 end
    if state[REFILL] == CONTINUOUS then return lack * state[PERIOD_MS] / size end
    if wanted <= size - state[OWED] + slack then return state[RESET_AT_MS] - nowMs end
    return max(state[RESET_AT_MS], state[CHARGED_AT_MS] + state[PERIOD_MS]) - nowMs
  end

  function rule.advance(state, nowMs)
    local size = state[SIZE]
    local elapsedMs = nowMs - state[SEEN_MS]
    state[SEEN_MS] = nowMs
    if size == 0 then return end
    if state[REFILL] == CONTINUOUS then
      state[LEVEL] = min(size, state[LEVEL] + elapsedMs * size / state[PERIOD_MS])
    else
      resetIfDue(state, nowMs)
    end
    if state[LEVEL] >= size then state[FULL_AT_MS] = nowMs end
  end

  function rule.waitMs(state, amount, nowMs)
    if state[SIZE] == 0 or amount == 0 then return 0 end
    return msUntil(state, min(state[SIZE], amount + state[MARGIN]), nowMs)
  end

  function rule.charge(state, amount, nowMs)
    local mark = state[CHARGED]
    rule.addDebt(state, amount, nowMs)
    return mark
  end

  function rule.refund(state, amount)
    state[CHARGED] = max(0, state[CHARGED] - amount)
    state[OWED] = max(0, state[OWED] - amount)
    state[LEVEL] = min(state[SIZE], state[LEVEL] + amount)
  end

  function rule.addDebt(state, amount, nowMs)
    state[CHARGED] = state[CHARGED] + amount
    state[CHARGED_AT_MS] = nowMs
    if state[SIZE] == 0 then return end
    state[LEVEL] = state[LEVEL] - amount
    if state[REFILL] ~= CAUTIOUS then return end
    if state[RESET_AT_MS] > nowMs then
      state[OWED] = state[OWED] + amount
    else
      state[RESET_AT_MS] = nowMs + state[PERIOD_MS]
    end
  end

  function rule.status(state, nowMs)
    return statusOf(state[SIZE], state[LEVEL], msUntil(state, state[SIZE], nowMs))
  end

  function rule.idleAtMs(state)
    local usedAtMs = max(state[CHARGED_AT_MS], state[READ_AT_MS])
    local fullInMs = msUntil(state, state[SIZE], state[SEEN_MS])
    return max(usedAtMs + KEPT_MS, fullInMs > 0 and state[SEEN_MS] + fullInMs or 0)
  end

  function rule.adjust(state, values, nowMs)
    local refill, size, periodMs, margin, level, since, mark, ageMs, resetInMs = unpack(values)
    local isNew = state[SIZE] == 0
    local readAtMs = nowMs - ageMs
    if not isNew and readAtMs + TRANSIT_MS < state[READ_AT_MS] then return { state[LEVEL] } end

    local unseen = max(0, state[CHARGED] - mark)
    local before = isNew and size - since - unseen or state[LEVEL]
    local ceiling = not isNew and state[FULL_AT_MS] > readAtMs + TRANSIT_MS and before or size
    local isShapeOnly = level ~= level
    state[REFILL], state[SIZE], state[PERIOD_MS], state[MARGIN] = refill, size, periodMs, margin
    state[LEVEL] = min(size, isShapeOnly and before or min(ceiling, level - unseen))
    state[OWED] = refill == CAUTIOUS and since + unseen or 0
    state[RESET_AT_MS] = nowMs + resetInMs
    state[READ_AT_MS] = max(state[READ_AT_MS], readAtMs)
    if refill ~= CONTINUOUS then resetIfDue(state, nowMs) end
    return { state[LEVEL] }
  end
end

function algorithms.counter(rule)
  local _, COUNT, COUNTED_AT_MS = placesOf(rule)
  function rule.advance() end
  function rule.waitMs() return 0 end

  function rule.charge(state, amount, nowMs)
    local mark = state[COUNT]
    rule.addDebt(state, amount, nowMs)
    return mark
  end

  function rule.refund(state, amount)
    state[COUNT] = max(0, state[COUNT] - amount)
  end

  function rule.addDebt(state, amount, nowMs)
    state[COUNT], state[COUNTED_AT_MS] = state[COUNT] + amount, nowMs
  end

  function rule.status(state)
    return statusOf(0, state[COUNT], 0)
  end

  function rule.idleAtMs(state)
    return state[COUNTED_AT_MS] + ${KEPT_MS}
  end
end`;
