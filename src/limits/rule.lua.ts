/**
 * What every algorithm in Lua may use. Each is `algorithms.KIND(rule)`: given the public fields of its TypeScript
 * rule, it adds the same methods. All of a key's states are in one array, and `placesOf` says where a rule's fields
 * are in it. Its `inherit` is called when the sibling's fields have been copied, to do the rest.
 * A rule outlives a call and serves many keys, so whatever it knows of one key must be in that key's state, or be set
 * afresh before each step, as `lend` in credit.lua.ts does.
 */
export const RULE_LUA = /* lua */ `
local algorithms = {}
local INFINITY = math.huge
-- A state starts with a label, which is its tag times this, plus its width.
local WIDTHS = 32
local min, max, floor, ceil, abs = math.min, math.max, math.floor, math.ceil, math.abs

local function countUp(first, last)
  if first <= last then return first, countUp(first + 1, last) end
end

-- In the order of the TypeScript rule's fields, which starts with OPEN. They follow the state's label, at rule.at.
local function placesOf(rule)
  return countUp(rule.at + 1, rule.at + rule.width)
end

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
