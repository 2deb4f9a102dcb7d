# SPDX-License-Identifier: GPL-2.0
"""Work for language runtimes, which generate code or switch stacks. No judge knows their stacks."""

import json
from pathlib import Path

from testbed import apt, conda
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

_C_SHARP = """
using System.Collections.Generic;

static class Job {
    static long Paths(int x, int y) => x == 0 || y == 0 ? 1 : Paths(x - 1, y) + Paths(x, y - 1);

    static long Round(int seed) {
        var counts = new SortedDictionary<string, int>();
        for (int n = 0; n < 100; n++) {
            string name = (n * seed % 61).ToString("x");
            counts[name] = counts.GetValueOrDefault(name) + 1;
        }
        return counts.Count + Paths(7, 7);
    }

    static void Main() {
        long sum = 0;
        for (int n = 1000; n > 0; n--)
            sum += Round(n);
        System.Console.WriteLine(sum);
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


def dotnet(directory: Path) -> str:
    """The compiler is run by itself, as a project would have NuGet ask the network."""
    root = conda.install("dotnet-sdk", "10.0") / "lib/dotnet"
    [compiler] = root.glob("sdk/*/Roslyn/bincore/csc.dll")
    [framework] = root.glob("shared/Microsoft.NETCore.App/*")
    command = ("env", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", str(root / "dotnet"))
    (directory / "Job.cs").write_text(_C_SHARP)
    run(*command, compiler, "-optimize", "Job.cs",
        *(f"-reference:{library}" for library in framework.glob("System.*.dll")), cwd=directory)
    (directory / "Job.runtimeconfig.json").write_text(json.dumps(
        {"runtimeOptions": {"framework": {"name": framework.parent.name,
                                          "version": framework.name}}}))
    return f"{' '.join(command)} {directory}/Job.exe"


def node(directory: Path) -> str:
    apt.install("nodejs")
    (directory / "job.js").write_text(_JAVASCRIPT)
    return f"node --single-threaded {directory}/job.js"


def luajit(directory: Path) -> str:
    apt.install("luajit")
    (directory / "job.lua").write_text(_LUA)
    return f"luajit {directory}/job.lua"
