/**
 * What every Lua twin may use. A twin is `twins.KIND(rule)`: given the public fields of its TypeScript rule, it adds
 * the same methods. A state is an array that starts at 1, so each field's number is one more than in TypeScript.
 * A twin sets `rule.addsUp` if several asks fit exactly when their sum does, so that they can be charged as one.
 */
export const RULE_LUA = /* lua */ `
local twins = {}
local OPEN, INFINITY = 1, math.huge
local min, max, floor, ceil, abs = math.min, math.max, math.floor, math.ceil, math.abs

-- As Math.round. Adding a half first would be wrong above 2^52.
local function round(number)
  local whole = floor(number)
  return number - whole >= 0.5 and whole + 1 or whole
end

local function roundingSlack(size, ratePerMs)
  return min(size * 1e-9, (ratePerMs or INFINITY) * 1e-3, 1e-4)
end

local function statusOf(limit, remaining, resetMs)
  local whole = round(remaining)
  if abs(remaining - whole) <= roundingSlack(limit) then remaining = whole end
  return limit, max(0, remaining), max(0, ceil(resetMs - 1e-3))
end`;
