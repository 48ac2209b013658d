// How a key is laid out on Redis. It is one hash named `tokenweir:ID`, with a channel of the same name for its waiters.
// Numbers are little-endian doubles, times are epoch milliseconds, and ../shared/format.ts explains tags. The fields are:
//
//   record         A byte for the format's version. Then the key's generation, its latest time, and when its pause ends,
//                  it is idle, it expires, and a lease or receipt may next expire. Then for each limit a label,
//                  32 × tag + width, and `width` numbers, which that limit's file in src/limits lists.
//   log:TAG:PAGE   Eight entries of a sliding window's log, each a time and an amount.
//   lease:SERIAL   When an open lease expires, and its entries: each a label, a `LeaseEntry`, an amount and a mark.
//   receipt:OWNER  When it expires, and the serial of one process's latest settle or count, by which a resent one is known.
//   grants:TAG     For each grant of credit: a hash of its id, when it expires, and the most that is left of it.
//   board          As JSON, the posts of the processes that wait on the key, and their tenants' virtual times.
//   count:"NAME"   In a counter set, one counter as text.
//
// A hash expires about a second after its state stops mattering, which for a budget is the end of its period. One that
// has had credit or counters never expires. Under a `volatile-*` policy a budget gets no expiry, so that it cannot be
// evicted, and the store's own sweep removes it. A note is a string and not a hash: see notes.lua.ts.
import {
  FORMAT_VERSION,
  KEY_FACTS_TAG,
  KEY_FACTS_WIDTH,
  KeyFact,
  PERIODS_PER_FAMILY,
} from '../shared/format.js';

/**
 * The key in hand, which is one hash. Its head and all its states are in one field, so that a decision is one read and
 * one write. Nothing is written before `saveKey`, so an error leaves the key as it was.
 */
export const KEY_LUA = /* lua */ `
-- A record is a version byte and then numbers: six of a head, and each state's label and fields.
local FORMAT_VERSION, FIRST_LABEL = ${FORMAT_VERSION}, 8
-- A key outlasts its need by up to this much, so that most decisions need not move its expiry.
local EXPIRY_SLACK_MS = 1000

-- The server's time in this call. Limits go by clockMs, which is the same unless a test has set it.
local serverMs, clockMs

local function readClock()
  local time = call('TIME')
  serverMs = time[1] * 1000 + time[2] / 1000
  clockMs = testNowMs or serverMs
end

-- What each of a request's steps does to the key or note in hand, by its name.
local steps, noteSteps = {}, {}
local key, exists, wasReset, wasFreed, wasCorrected
local generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, nextExpiryMs
-- The record as an array. The states of the plan in use come first, in the plan's order.
local state, plan
-- The hash's other fields by name, as they were read and as they will be saved, with false for one that is absent.
local knownFields, changedFields

local recordFormats = setmetatable({}, {
  __index = function(known, length)
    known[length] = '<B' .. string.rep('d', length - 1)
    return known[length]
  end,
})

local function readRecord(record)
  exists, plan, knownFields, changedFields = record and true, nil, nil, nil
  if record then
    local version, length = record:byte(), (#record + 7) / 8
    if version > FORMAT_VERSION then
      local problem = 'a key is in format %d, from a newer tokenweir, and this one reads format %d'
      error({ err = problem:format(version, FORMAT_VERSION) })
    end
    state = { unpackBytes(recordFormats[length], record) }
    state[1], state[length + 1] = FORMAT_VERSION, nil
  else
    state = { FORMAT_VERSION, 0, 0, 0, 0, 0, INFINITY }
  end
  generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, nextExpiryMs = unpack(state, 2, 7)
  if clockMs > nowMs then nowMs = clockMs end
end

local function keepUntil(atMs)
  if atMs > keptUntilMs then keptUntilMs = atMs end
end

-- Sends the first 'size' entries of the list, since one command for many fields costs far less than one for each.
-- Given items, it fills them with the replies' values.
local function callWithFields(command, list, size, items)
  local MOST_ARGUMENTS = 4000
  for first = 1, size, MOST_ARGUMENTS do
    local last = first + MOST_ARGUMENTS - 1
    local answer = call(command, key, unpack(list, first, last < size and last or size))
    for index = 1, items and #answer or 0 do items[first + index - 1] = answer[index] end
  end
  return items
end

local fields = {}

function fields.get(name)
  if changedFields and changedFields[name] ~= nil then return changedFields[name] end
  knownFields = knownFields or {}
  if knownFields[name] == nil then knownFields[name] = not wasReset and call('HGET', key, name) end
  return knownFields[name]
end

-- Reads these together, ahead of a get of each.
function fields.load(names)
  knownFields = knownFields or {}
  for index, value in ipairs(wasReset and {} or callWithFields('HMGET', names, #names, {})) do
    knownFields[names[index]] = value
  end
end

function fields.set(name, value)
  changedFields = changedFields or {}
  changedFields[name] = value
end

-- Some may come twice, or be those of fields that have just been removed.
function fields.names()
  local names = wasReset and {} or call('HKEYS', key)
  for name in pairs(changedFields or {}) do names[#names + 1] = name end
  return names
end

-- Returns the place of the state with this label, if there is one. The search starts at the given place, or the first.
local function findLabel(label, at)
  at = at or FIRST_LABEL
  local found = state[at]
  while found and found ~= label do
    at = at + 1 + found % WIDTHS
    found = state[at]
  end
  return found and at
end

-- Returns the place of a state that belongs to no plan. An unused one is added if there is none.
local function placeOfState(tag, width)
  local at = findLabel(tag * WIDTHS + width)
  if at then return at end
  at = #state + 1
  state[at] = tag * WIDTHS + width
  for offset = 1, width do state[at + offset] = 0 end
  return at
end

local RESET_AT_MS, POSTED_UNTIL_MS = ${KeyFact.resetAtMs + 1}, ${KeyFact.postedUntilMs + 1}

local function keyFact(field)
  local at = findLabel(${KEY_FACTS_TAG} * WIDTHS + ${KEY_FACTS_WIDTH}, plan and plan.nextAt)
  return at and state[at + field] or 0
end

local function setKeyFact(field, value)
  state[placeOfState(${KEY_FACTS_TAG}, ${KEY_FACTS_WIDTH}) + field] = value
end

-- The places of the states of budgets and credit, under any plan.
local function moneyPlaces()
  local places, at = {}, FIRST_LABEL
  while state[at] do
    if hasAllFields(state, at) then places[#places + 1] = at end
    at = at + 1 + state[at] % WIDTHS
  end
  return places
end

local function isInUse(at)
  return state[at + REVISION] > 0 and state[at + ENDS_MS] > nowMs
end

-- Moves the rule's state to its place, or puts an unused one there. Returns whether it is new.
local function putInPlace(rule)
  local from, at = findLabel(rule.label), rule.at
  if state[at] then
    for offset = 0, rule.width do table.insert(state, at + offset, from and table.remove(state, from + offset) or 0) end
  else
    for offset = 0, rule.width do state[at + offset] = 0 end
  end
  state[at] = rule.label
  return not from
end

local function isUnused(rule)
  for at = rule.at + 1, rule.lastAt do
    if state[at] ~= 0 then return false end
  end
  return true
end

local function isSibling(rule, label)
  local tag, periods = floor(label / WIDTHS), ${PERIODS_PER_FAMILY}
  local isRelated = tag == rule.formatOneTag or floor(tag / periods) == floor(rule.tag / periods)
  return isRelated and label % WIDTHS <= rule.width
end

-- As inherit in ../steps.ts. The rule's state is in its place, so its siblings come after it.
local function inherit(rule)
  local OPEN, last = rule.at + 1, rule.lastAt
  local at, highest, chosen, chosenTag = last + 1, 0, nil, nil
  while state[at] do
    if isSibling(rule, state[at]) then
      -- A rule finds a state's fields by its own place.
      local sibling = {}
      for field = OPEN, last do
        sibling[field] = field - rule.at <= state[at] % WIDTHS and state[at + field - rule.at] or 0
      end
      local rank = rule.rankSibling and rule.rankSibling(sibling, nowMs) or rule.idleAtMs(sibling) - nowMs
      if rank > highest then highest, chosen, chosenTag = rank, sibling, floor(state[at] / WIDTHS) end
    end
    at = at + 1 + state[at] % WIDTHS
  end
  if not chosen then return end
  for field = OPEN + 1, last do state[field] = chosen[field] end
  if rule.inherit then rule.inherit(state, chosenTag) end
end

-- Keeps the key for as long as any of the plan's states matters.
local function putPlanAway()
  if not plan then return end
  for index = 1, #plan do
    local idleAtMs = plan[index].idleAtMs(state)
    if idleAtMs > keptUntilMs then keptUntilMs = idleAtMs end
  end
  plan = nil
end

-- It is asked for at most once in a call.
local knownPolicy

-- A server that hides its policy is taken to evict only keys that have an expiry.
local function evictionPolicy()
  if not knownPolicy then
    local info = redis.pcall('INFO', 'memory')
    knownPolicy = type(info) == 'string' and info:match('maxmemory_policy:(%S+)') or 'volatile-unknown'
  end
  return knownPolicy
end

-- An evicted budget would start again from nothing. Dragonfly's cache mode, for one, calls its policy "eviction".
local function checkEvictionPolicy()
  local policy = evictionPolicy()
  if policy ~= 'noeviction' and not policy:find('^volatile') then
    error({ err = 'its maxmemory-policy ' .. policy .. ' could evict a budget; set noeviction or a volatile-* policy' })
  end
end

-- How many keys this call has left with no expiry, for the client's sweep to find once they are idle.
local sparedKeys

-- Money that is in use gets no expiry where that would let the server evict it.
local function nextExpiresAtMs()
  for _, at in ipairs(keptUntilMs < INFINITY and moneyPlaces() or {}) do
    if isInUse(at) and evictionPolicy() ~= 'noeviction' then
      sparedKeys = sparedKeys + 1
      return INFINITY
    end
  end
  return ceil(max(keptUntilMs, nowMs) + EXPIRY_SLACK_MS)
end

-- Comes before each step that has a plan, and brings its states up to now.
local function usePlan(wanted)
  if plan and plan ~= wanted then putPlanAway() end
  plan = wanted
  if isFirstBudget and wanted.hasBudget then checkEvictionPolicy() end
  for index = 1, #wanted do
    local rule = wanted[index]
    if state[rule.at] ~= rule.label and putInPlace(rule) and rule.isBudget then checkEvictionPolicy() end
    -- The first two tests spare most decisions a call.
    local last = rule.lastAt
    if state[last] == 0 and state[last + 1] and rule.tag ~= rule.formatOneTag and isUnused(rule) then inherit(rule) end
    rule.advance(state, nowMs)
  end
end

-- The arguments of HSET and HDEL. Growing a list is slow, so these serve every key, and only their start is sent.
local written, removed = { 'record' }, {}

local function saveWithFields(record)
  local writtenSize, removedSize = 2, 0
  written[2] = record
  for name, value in next, changedFields do
    if value then
      written[writtenSize + 1], written[writtenSize + 2], writtenSize = name, value, writtenSize + 2
    else
      removed[removedSize + 1], removedSize = name, removedSize + 1
    end
  end
  callWithFields('HSET', written, writtenSize)
  callWithFields('HDEL', removed, removedSize)
end

local function saveKey()
  if wasReset then call('DEL', key) end
  if not exists then return end
  putPlanAway()
  local mustExtend = keptUntilMs > expiresAtMs or nowMs > (expiresAtMs < INFINITY and expiresAtMs or keptUntilMs)
  if mustExtend then expiresAtMs = nextExpiresAtMs() end
  state[2], state[3], state[4], state[5], state[6], state[7] =
    generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, nextExpiryMs
  local record = pack(recordFormats[#state], unpack(state))
  -- A full server refuses only a script's first write, so the key is never left half written.
  if changedFields then saveWithFields(record) else call('HSET', key, 'record', record) end
  if not mustExtend or testNowMs then return end
  if expiresAtMs < 2 ^ 53 then call('PEXPIREAT', key, string.format('%d', expiresAtMs)) else call('PERSIST', key) end
end`;
