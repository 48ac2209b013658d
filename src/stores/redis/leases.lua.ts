/** A key's open leases, and the receipts by which a resent step is known. Both expire by the server's own clock. */
export const LEASES_LUA = /* lua */ `
local RECEIPT_MS = 86400000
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

-- A lease names its states, because the process that reclaims it may have other limits.
local function openLease(lease, amounts, marks)
  keepLease(lease, cmsgpack.pack(amounts, marks, plan.fields, plan.kinds))
end

local function renewLease(lease)
  local stored = fields.get(leaseField(lease))
  if stored then keepLease(lease, stored:sub(9)) end
end

-- Returns its amounts and marks, if it was still open.
local function closeLease(lease)
  local stored = fields.get(leaseField(lease))
  if not stored then return nil end
  fields.set(leaseField(lease), false)
  return cmsgpack.unpack(stored:sub(9))
end

local function reclaimLease(stored)
  local amounts, marks, names, kinds = cmsgpack.unpack(stored:sub(9))
  for index, name in ipairs(names) do
    local isBudget, bytes = kinds[index] == 'budget', fields.get(name)
    local width = isBudget and HELD_NANOS or OPEN
    local state = { unpackBytes(doubles(width), bytes) }
    state[OPEN] = max(0, state[OPEN] - amounts[index])
    if isBudget then releaseHold(state, amounts[index], marks[index]) end
    fields.set(name, pack(doubles(width), unpack(state)) .. bytes:sub(8 * width + 1))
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
  local inUse = plan
  putPlanAway()
  auditAtMs = INFINITY
  dropExpired('lease:', reclaimLease)
  dropExpired('receipt:')
  if inUse then usePlan(inUse) end
end`;
