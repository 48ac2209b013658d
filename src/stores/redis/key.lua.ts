/** The key in hand, which is one hash. Nothing is written before `saveKey`, so an error leaves it as it was. */
export const KEY_LUA = /* lua */ `
local FORMAT_VERSION, HEAD = 1, '<ddddddd'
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
    local version = unpackBytes('<d', head)
    if version ~= FORMAT_VERSION then
      error({ err = 'a key is in format ' .. version .. ', from a newer tokenweir, and this one reads format ' .. FORMAT_VERSION })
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

local function unpackState(rule, stored)
  local state = { unpackBytes(rule.format, stored or rule.unused) }
  if rule.endsInText then state[rule.width + 1] = stored and stored:sub(8 * rule.width + 1) or '' end
  return state
end

-- Also keeps the key for as long as the state matters. A budget has no expiry, so that volatile eviction spares it.
local function packState(rule, state)
  local idleAtMs = rule.kind == 'budget' and INFINITY or rule.idleAtMs(state)
  if idleAtMs > keptUntilMs then keptUntilMs = idleAtMs end
  if rule.endsInText then return pack(rule.format .. 'c0', unpack(state)) end
  return pack(rule.format, unpack(state))
end

local function putPlanAway()
  if not plan then return end
  for index, rule in ipairs(plan) do fields.set(rule.field, packState(rule, states[index])) end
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
  putPlanAway()
  local stored = not isLoaded and call('HMGET', key, 'head', unpack(wanted.fields))
  if stored then readHead(stored[1]) end
  plan, states = wanted, {}
  for index = 1, #plan do
    local rule = plan[index]
    local bytes
    if stored then bytes = stored[index + 1] else bytes = fields.get(rule.field) end
    if rule.kind == 'budget' and (request.isFirstBudget or not bytes) then checkEvictionPolicy() end
    states[index] = unpackState(rule, bytes)
    rule.advance(states[index], nowMs)
  end
end

local function saveKey()
  if wasReset then call('DEL', key) end
  if not exists then return end
  local size, values = plan and #plan or 0, plan and plan.namesAndValues or {}
  for index = 1, size do values[2 * index] = packState(plan[index], states[index]) end

  local mustExtend = keptUntilMs > expiresAtMs or nowMs > expiresAtMs
  if mustExtend then expiresAtMs = ceil(max(keptUntilMs, nowMs) + EXPIRY_SLACK_MS) end
  local head = pack(HEAD, FORMAT_VERSION, generation, nowMs, pausedUntilMs, keptUntilMs, expiresAtMs, auditAtMs)
  -- A full server refuses only a script's first write, so the key is never left half written.
  call('HSET', key, 'head', head, unpack(values))
  if changedFields then
    for index = 1, size do changedFields[plan[index].field] = nil end
    for name, value in pairs(changedFields) do
      if value then call('HSET', key, name, value) else call('HDEL', key, name) end
    end
  end
  if not mustExtend or request.nowMs then return end
  if expiresAtMs < 2 ^ 53 then call('PEXPIREAT', key, string.format('%d', expiresAtMs)) else call('PERSIST', key) end
end`;
