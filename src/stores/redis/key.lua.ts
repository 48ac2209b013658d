/** The key in hand, which is one hash. Nothing is written before `saveKey`, so an error leaves it as it was. */
export const KEY_LUA = /* lua */ `
local FORMAT_VERSION, HEAD = 1, '<Bdddddd'
-- A key outlasts its need by up to this much, so that most decisions need not move its expiry.
local EXPIRY_SLACK_MS = 1000

local time = call('TIME')
local serverMs = time[1] * 1000 + time[2] / 1000
local clockMs = request.nowMs or serverMs

local key, isLoaded, exists, wasReset
local generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, auditAtMs
-- The plan in use, and its states.
local plan, states
-- Fields by name, with false for one that is absent.
local knownFields, changedFields

local function readHead(head)
  isLoaded, exists = true, head and true
  if head then
    local version = head:byte()
    if version ~= FORMAT_VERSION then
      local problem = 'a key is in format %d, from a newer tokenweir, and this one reads format %d'
      error({ err = problem:format(version, FORMAT_VERSION) })
    end
    version, generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, auditAtMs = unpackBytes(HEAD, head)
  else
    generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, auditAtMs = 0, 0, 0, 0, 0, INFINITY
  end
  if clockMs > nowMs then nowMs = clockMs end
end

local function openKey(name)
  key, isLoaded, wasReset, plan, knownFields, changedFields = name, false, false, nil, nil, nil
end

local function loadHead()
  if not isLoaded then readHead(call('HGET', key, 'head')) end
end

local function resetKey()
  wasReset, plan, knownFields, changedFields = true, nil, nil, nil
  readHead(false)
end

local function keepUntil(atMs)
  if atMs > keptUntilMs then keptUntilMs = atMs end
end

local fields = {}

function fields.get(name)
  knownFields = knownFields or {}
  if knownFields[name] == nil then knownFields[name] = not wasReset and call('HGET', key, name) end
  return knownFields[name]
end

function fields.set(name, value)
  knownFields, changedFields = knownFields or {}, changedFields or {}
  knownFields[name], changedFields[name] = value, value
end

-- The fields whose names start with the prefix, by name.
function fields.under(prefix)
  local found = {}
  local function consider(name)
    if name:sub(1, #prefix) == prefix then found[name] = fields.get(name) or nil end
  end
  for _, name in ipairs(wasReset and {} or call('HKEYS', key)) do consider(name) end
  for name in pairs(changedFields or {}) do consider(name) end
  return found
end

-- Fills in the plan's list of fields and values, and keeps the key for as long as any state matters.
local function packStates()
  local values = plan.namesAndValues
  for index = 1, #plan do
    local rule, state = plan[index], states[index]
    -- A budget has no expiry, so that volatile eviction spares it.
    local idleAtMs = rule.isBudget and INFINITY or rule.idleAtMs(state)
    if idleAtMs > keptUntilMs then keptUntilMs = idleAtMs end
    values[2 * index] = pack(rule.packFormat, unpack(state))
  end
  return values
end

local function putPlanAway()
  if not plan then return end
  local values = packStates()
  for index = 1, #values, 2 do fields.set(values[index], values[index + 1]) end
  plan = nil
end

local evictionPolicy

-- An evicted budget would start again from nothing. A server that hides its policy is taken on trust.
local function checkEvictionPolicy()
  if not evictionPolicy then
    local info = redis.pcall('INFO', 'memory')
    evictionPolicy = type(info) == 'string' and info:match('maxmemory_policy:(%S+)') or 'unknown'
  end
  if evictionPolicy:find('^allkeys') then
    error({ err = 'its maxmemory-policy ' .. evictionPolicy .. ' could evict a budget; set noeviction or a volatile-* policy' })
  end
end

local function usePlan(wanted)
  if plan == wanted then return end
  if plan then putPlanAway() end
  local stored = not isLoaded and call('HMGET', key, 'head', unpack(wanted.fields))
  if stored then readHead(stored[1]) end
  plan, states = wanted, wanted.states
  for index = 1, #plan do
    local rule = plan[index]
    local bytes
    if stored then bytes = stored[index + 1] else bytes = fields.get(rule.field) end
    if rule.isBudget and (request.isFirstBudget or not bytes) then checkEvictionPolicy() end
    bytes = bytes or rule.unused
    local state = { unpackBytes(rule.format, bytes) }
    if rule.endsInText then state[rule.width + 1] = bytes:sub(8 * rule.width + 1) end
    states[index] = state
    rule.advance(state, nowMs)
  end
end

local function saveKey()
  if wasReset then call('DEL', key) end
  if not exists then return end
  local values = plan and packStates() or {}
  local mustExtend = keptUntilMs > expiresAtMs or nowMs > expiresAtMs
  if mustExtend then expiresAtMs = ceil(max(keptUntilMs, nowMs) + EXPIRY_SLACK_MS) end
  local head = pack(HEAD, FORMAT_VERSION, generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, auditAtMs)
  -- A full server refuses only a script's first write, so the key is never left half written.
  call('HSET', key, 'head', head, unpack(values))
  if changedFields then
    for index = 1, #values, 2 do changedFields[values[index]] = nil end
    for name, value in pairs(changedFields) do
      if value then call('HSET', key, name, value) else call('HDEL', key, name) end
    end
  end
  if not mustExtend or request.nowMs then return end
  if expiresAtMs < 2 ^ 53 then call('PEXPIREAT', key, string.format('%d', expiresAtMs)) else call('PERSIST', key) end
end`;
