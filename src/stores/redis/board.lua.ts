import { MAX_TOTALS } from '../shared/board.js';

/** ../shared/board.ts in Lua. Posts expire by the server's own clock. */
export const BOARD_LUA = /* lua */ `
local function readBoard()
  local stored = keyFact(POSTED_UNTIL_MS) > serverMs and fields.get('board')
  return stored and cjson.decode(stored) or { posts = {}, totals = {} }
end

-- A key on which nobody waits pays for one look at its record.
local function isPosted(line)
  if line == 0 or keyFact(POSTED_UNTIL_MS) <= serverMs then return false end
  for _, post in ipairs(readBoard().posts) do
    if post[2] == line and post[4] > serverMs then return true end
  end
  return false
end

local function advanceTotal(totals, name, least, step)
  local total = least
  for index = #totals, 1, -1 do
    if totals[index][1] == name then
      total = max(table.remove(totals, index)[2], least)
      break
    end
  end
  totals[#totals + 1] = { name, total + step }
  if #totals > ${MAX_TOTALS} then table.remove(totals, 1) end
end

function steps.post(_, textPlace)
  local id, line, text, status, keepMs, advances = unpack(cjson.decode(textAt(textPlace)))
  local board, posts = readBoard(), {}
  local wasPosted, isSame, hasMoved, others, untilMs = false, false, false, 0, keepMs > 0 and serverMs + keepMs or 0
  for _, post in ipairs(board.posts) do
    if post[4] > serverMs and post[1] == id then
      wasPosted, isSame = true, keepMs > 0 and post[2] == line and post[3] == text
    elseif post[4] > serverMs then
      posts[#posts + 1], others, untilMs = post, others + 1, max(untilMs, post[4])
    end
  end
  if keepMs > 0 then posts[#posts + 1] = { id, line, text, serverMs + keepMs, status } end
  for _, advance in ipairs(wasPosted and advances or {}) do
    advanceTotal(board.totals, unpack(advance))
    hasMoved = hasMoved or advance[3] ~= 0
  end
  local json = cjson.encode({ posts = posts, totals = board.totals })
  fields.set('board', #posts > 0 and json)
  setKeyFact(POSTED_UNTIL_MS, untilMs)
  keepUntil(untilMs)
  exists, wasFreed = exists or #posts > 0, wasFreed or (others > 0 and (hasMoved or not isSame))
  writeText(json)
  write(wasPosted and 1 or 0)
end`;
