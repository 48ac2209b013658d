/** A note is a plain string, which costs less than a hash: when it expires, and then its text. */
export const NOTES_LUA = /* lua */ `
local function keepNote(keepMs, text)
  if keepMs > 0 then
    local stored = pack('<d', clockMs + keepMs) .. text
    if testNowMs or keepMs > 2 ^ 52 then return call('SET', key, stored) end
    return call('SET', key, stored, 'PX', string.format('%d', ceil(keepMs)))
  end
  call('DEL', key)
end

-- Returns whether there is one.
function noteSteps.readNote()
  local stored = call('GET', key)
  local expiresInMs = stored and unpackBytes('<d', stored) - clockMs or 0
  if expiresInMs <= 0 then return write(0) end
  writeText(stored:sub(9))
  write(expiresInMs)
  return true
end

function noteSteps.writeNote(keepMs, textPlace)
  keepNote(keepMs, textAt(textPlace))
end

function noteSteps.claimNote(keepMs, textPlace)
  if not noteSteps.readNote() then keepNote(keepMs, textAt(textPlace)) end
end`;
