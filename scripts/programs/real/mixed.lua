-- SPDX-License-Identifier: GPL-2.0
-- mixed.lua ROUNDS COMMAND: loops, side exits and recursion that run as traces, which call
-- LuaJIT's helpers and libm. Then it runs the command.

local function sieve(limit)
    local composite, count = {}, 0
    for n = 1, limit do composite[n] = false end
    for n = 2, limit do
        if not composite[n] then
            count = count + 1
            for multiple = n + n, limit, n do composite[multiple] = true end
        end
    end
    return count
end

local function paths(x, y)
    if x == 0 or y == 0 then return 1 end
    return paths(x - 1, y) + paths(x, y - 1)
end

local function words(seed)
    local seen, length = {}, 0
    for n = 1, 100 do
        local word = string.format("%x", n * seed % 61) .. "s"
        seen[word] = (seen[word] or 0) + 1
        length = length + #word:upper()
    end
    return length
end

local function wave(seed)
    local sum = 0
    for n = 1, 50 do sum = sum + math.sin(n * seed) end
    return sum
end

local sum = 0
for round = 1, tonumber(arg[1]) do
    sum = sum + sieve(2000) + paths(7, 7) + words(round) + wave(round)
end
print(sum)
os.execute(arg[2])
