/** A key's open leases, and the receipts by which a resent step is known. Both expire by the server's own clock. */
export const LEASES_LUA = /* lua */ `
local RECEIPT_MS = 86400000
-- What a lease took from one state: its label, whether it is a budget's, the amount and the mark.
local CHARGED, CHARGED_BYTES = '<dddd', 32
local receiptField = 'receipt:' .. request.owner
local wasFreed

local function auditBy(atMs)
  if atMs < auditAtMs then auditAtMs = atMs end
end

local function leaseField(lease)
  return string.format('lease:%d', lease)
end

local function keepLease(lease, charge)
  local expiresMs = serverMs + request.leaseMs
  fields.set(leaseField(lease), pack('<d', expiresMs) .. charge)
  auditBy(expiresMs)
  keepUntil(expiresMs)
end

-- A lease names its states, because the process that reclaims it may have other limits. Its marks were just written.
local function openLease(lease, amounts)
  local charge, marksAt = '', outputSize - #plan
  for index, rule in ipairs(plan) do
    charge = charge .. pack(CHARGED, rule.label, rule.isBudget and 1 or 0, amounts[index], output[marksAt + index])
  end
  keepLease(lease, charge)
end

local function renewLease(lease)
  local stored = fields.get(leaseField(lease))
  if stored then keepLease(lease, stored:sub(9)) end
end

-- Returns what was stored, if it was still open.
local function closeLease(lease)
  local name = leaseField(lease)
  local stored = fields.get(name)
  if stored then fields.set(name, false) end
  return stored
end

local function chargeOf(stored)
  local amounts, marks = {}, {}
  for index = 1, #plan do
    amounts[index], marks[index] = select(3, unpackBytes(CHARGED, stored, 9 + CHARGED_BYTES * (index - 1)))
  end
  return amounts, marks
end

local function reclaimLease(stored)
  for offset = 9, #stored, CHARGED_BYTES do
    local label, isBudget, amount, mark = unpackBytes(CHARGED, stored, offset)
    local at = findLabel(label)
    state[at + 1] = max(0, state[at + 1] - amount)
    if isBudget == 1 then releaseHold(state, at, amount, mark) end
  end
  wasFreed = true
end

-- A store sends a key's steps in order of their serials, so its latest one is all that need be kept.
local function isRepeat(serial)
  local receipt = fields.get(receiptField)
  if receipt and serial <= select(2, unpackBytes('<dd', receipt)) then return true end
  fields.set(receiptField, pack('<dd', serverMs + RECEIPT_MS, serial))
  auditBy(serverMs + RECEIPT_MS)
  return false
end

local function dropExpired(prefix, onExpired)
  for name, stored in pairs(fields.under(prefix)) do
    local expiresMs = unpackBytes('<d', stored)
    if expiresMs > serverMs then
      auditBy(expiresMs)
    else
      fields.set(name, false)
      if onExpired then onExpired(stored) end
    end
  end
end

-- Releases the leases that nobody has renewed, and forgets old receipts.
local function audit()
  auditAtMs = INFINITY
  dropExpired('lease:', reclaimLease)
  dropExpired('receipt:')
end`;
