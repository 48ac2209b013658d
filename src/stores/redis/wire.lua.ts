/** The script's side of request.ts and reply.ts. Numbers travel as raw doubles, since Lua's text keeps 14 digits. */
export const WIRE_LUA = /* lua */ `
local pack, unpackBytes, unpack, call = struct.pack, struct.unpack, unpack, redis.call
-- The call in hand: its arguments, its numbers, and the byte of those that is read next.
local arguments, input, cursor
local owner, leaseMs, testNowMs, isFirstBudget
-- Its answer: numbers, and texts that they give by their place. Growing a list is slow, so output serves every call,
-- and whatever it holds past outputSize is left from an earlier one.
local output, outputSize, texts = {}, 0, nil

-- The format of this many doubles. Short ones are kept.
local DOUBLES = setmetatable({}, {
  __index = function(known, count)
    local format = '<' .. string.rep('d', count)
    if count <= 256 then known[count] = format end
    return format
  end,
})

local function startReading(givenArguments)
  arguments, input, owner = givenArguments, givenArguments[1], givenArguments[2]
  leaseMs, testNowMs, isFirstBudget, cursor = unpackBytes('<ddd', input)
  testNowMs, isFirstBudget = testNowMs == testNowMs and testNowMs, isFirstBudget == 1
  outputSize, texts = 0, nil
end

local function readNumber()
  local number
  number, cursor = unpackBytes('<d', input, cursor)
  return number
end

local function textAt(place)
  return arguments[2 + place]
end

local function readText()
  return textAt(readNumber())
end

-- The list has one more item at its end, which means nothing.
local function readList(count)
  local list = { unpackBytes(DOUBLES[count], input, cursor) }
  cursor = list[count + 1]
  return list
end

local function write(number)
  outputSize = outputSize + 1
  output[outputSize] = number
end

local function writeText(text)
  texts = texts or { '' }
  texts[#texts + 1] = text
  write(#texts - 1)
end

-- Returns the numbers as one string. If there are texts, it returns a list of that string and the texts.
local function reply()
  local NUMBERS_PER_PACK, numbers = 4000, ''
  for first = 1, outputSize, NUMBERS_PER_PACK do
    local last = min(outputSize, first + NUMBERS_PER_PACK - 1)
    numbers = numbers .. pack(DOUBLES[last - first + 1], unpack(output, first, last))
  end
  if texts then texts[1] = numbers end
  return texts or numbers
end`;
