# SPDX-License-Identifier: GPL-2.0
"""Work for language runtimes, which generate code or switch stacks. No judge knows their stacks."""

from pathlib import Path

from testbed import apt
from testbed.process import run

_JAVA = """
import java.util.TreeMap;

public class Job {
    static long paths(int x, int y) {
        return x == 0 || y == 0 ? 1 : paths(x - 1, y) + paths(x, y - 1);
    }

    static long round(int seed) {
        TreeMap<String, Integer> counts = new TreeMap<>();
        for (int n = 0; n < 100; n++)
            counts.merge(Integer.toHexString(n * seed % 61), 1, Integer::sum);
        return counts.size() + paths(7, 7);
    }

    public static void main(String[] arguments) {
        long sum = 0;
        for (int n = Integer.parseInt(arguments[0]); n > 0; n--)
            sum += round(n);
        System.out.println(sum);
    }
}
"""

_JAVASCRIPT = """
const paths = (x, y) => x && y ? paths(x - 1, y) + paths(x, y - 1) : 1;
let sum = 0;
for (let round = 0; round < 500; round++) {
    const names = Array.from({length: 100}, (_, n) => (n * round % 61).toString(16));
    sum += JSON.stringify(names.sort((a, b) => a < b ? -1 : +(a > b))).length + paths(7, 7);
}
console.log(sum);
"""

_LUA = """
local function paths(x, y)
    if x == 0 or y == 0 then return 1 end
    return paths(x - 1, y) + paths(x, y - 1)
end
local sum = 0
for round = 1, 200 do
    local names = {}
    for n = 1, 100 do names[n] = string.format("%x", n * round % 61) end
    table.sort(names, function(a, b) return a < b end)
    sum = sum + #table.concat(names) + paths(7, 7)
end
print(sum)
"""


def java(directory: Path, rounds: int, *options: str) -> str:
    apt.install("default-jdk-headless")
    (directory / "Job.java").write_text(_JAVA)
    run("javac", directory / "Job.java")
    # With -Xbatch a thread waits for the compiler, so that all runs spend alike in each tier.
    return f"java -Xbatch -XX:+UseSerialGC {' '.join(options)} -cp {directory} Job {rounds}"


def node(directory: Path) -> str:
    apt.install("nodejs")
    (directory / "job.js").write_text(_JAVASCRIPT)
    return f"node --single-threaded {directory}/job.js"


def luajit(directory: Path) -> str:
    apt.install("luajit")
    (directory / "job.lua").write_text(_LUA)
    return f"luajit {directory}/job.lua"
