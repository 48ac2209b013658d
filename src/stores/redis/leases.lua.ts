import { DAY_MS } from '../../time/duration.js';
import { LeaseEntry } from '../shared/format.js';

/** A key's open leases, and the receipts by which a resent step is known. Both expire by the server's own clock. */
export const LEASES_LUA = /* lua */ `
local RECEIPT_MS = ${DAY_MS}
-- An entry of a lease: a state's label, a CHARGE, HOLD or REFUND, an amount and the mark.
local CHARGED, CHARGED_BYTES = '<dddd', 32
local CHARGE, HOLD, REFUND = ${LeaseEntry.charge}, ${LeaseEntry.hold}, ${LeaseEntry.refund}

local function expectExpiryAt(atMs)
  if atMs < nextExpiryMs then nextExpiryMs = atMs end
end

local function leaseField(lease)
  return string.format('lease:%d', lease)
end

-- Keeps the key for a lease's whole term from now, and returns when that ends.
local function startTerm()
  local expiresMs = serverMs + leaseMs
  expectExpiryAt(expiresMs)
  keepUntil(expiresMs)
  return expiresMs
end

-- One list serves every lease, since growing a new one costs more than filling it.
local leaseNumbers = {}

-- A lease names its states, because the process that reclaims it may have other limits. Its marks were just written.
local function openLease(lease, amounts, reclaimRefunds)
  local numbers, size, marksAt = leaseNumbers, 1, outputSize - #plan
  numbers[1] = startTerm()
  for index = 1, #plan do
    local rule = plan[index]
    numbers[size + 1], numbers[size + 2] = rule.label, rule.isBudget and HOLD or CHARGE
    numbers[size + 3], numbers[size + 4], size = amounts[index], output[marksAt + index], size + 4
  end
  for index = 1, reclaimRefunds and #plan or 0 do
    if reclaimRefunds[index] > 0 then
      numbers[size + 1], numbers[size + 2] = plan[index].label, REFUND
      numbers[size + 3], numbers[size + 4], size = reclaimRefunds[index], output[marksAt + index], size + 4
    end
  end
  fields.set(leaseField(lease), pack(DOUBLES[size], unpack(numbers, 1, size)))
end

local function renewLease(lease)
  local stored = fields.get(leaseField(lease))
  if stored then fields.set(leaseField(lease), pack('<d', startTerm()) .. stored:sub(9)) end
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
    local label, entry, amount, mark = unpackBytes(CHARGED, stored, offset)
    local at = findLabel(label)
    if entry == REFUND then spend(state, at, -toNanos(amount), mark) else state[at + 1] = max(0, state[at + 1] - amount) end
    if entry == HOLD then releaseHold(state, at, amount, mark) end
  end
  wasFreed = true
end

-- A store sends a key's steps in order of their serials, so its latest one is all that need be kept.
local function writeReceipt(serial)
  fields.set('receipt:' .. owner, pack('<dd', serverMs + RECEIPT_MS, serial))
  expectExpiryAt(serverMs + RECEIPT_MS)
end

local function isRepeat(serial)
  local receipt = fields.get('receipt:' .. owner)
  return receipt and serial <= unpackBytes('<d', receipt, 9)
end

-- Releases the leases that nobody has renewed, and forgets old receipts.
local function dropAllExpired()
  nextExpiryMs = INFINITY
  for _, name in ipairs(fields.names()) do
    local isLease = name:find('^lease:')
    local stored = (isLease or name:find('^receipt:')) and fields.get(name)
    local expiresMs = stored and unpackBytes('<d', stored) or INFINITY
    if expiresMs > serverMs then
      expectExpiryAt(expiresMs)
    else
      fields.set(name, false)
      if isLease then reclaimLease(stored) end
    end
  end
  if plan and plan.hasBudget then payWithCredit() end
end`;
