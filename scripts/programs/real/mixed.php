<?php
// SPDX-License-Identifier: GPL-2.0
// mixed.php ROUNDS COMMAND: loops and recursion that the JIT compiles, and that call PHP's
// helpers and built-in functions. Then it runs the command.

function sieve(int $limit): int
{
    $composite = array_fill(0, $limit + 1, false);
    $count = 0;
    for ($n = 2; $n <= $limit; $n++) {
        if (!$composite[$n]) {
            $count++;
            for ($multiple = $n + $n; $multiple <= $limit; $multiple += $n)
                $composite[$multiple] = true;
        }
    }
    return $count;
}

function paths(int $x, int $y): int
{
    return $x == 0 || $y == 0 ? 1 : paths($x - 1, $y) + paths($x, $y - 1);
}

function words(int $seed): int
{
    $seen = [];
    for ($n = 1; $n <= 100; $n++) {
        $word = dechex($n * $seed % 61) . "s";
        $seen[$word] = ($seen[$word] ?? 0) + 1;
    }
    uksort($seen, fn($a, $b) => strcmp($a, $b));
    return strlen(implode(",", array_keys($seen)));
}

if (!opcache_get_status()["jit"]["on"])
    exit(1);
$sum = 0;
for ($round = 1; $round <= (int)$argv[1]; $round++)
    $sum += sieve(2000) + paths(6, 6) + words($round);
echo $sum, "\n";
system($argv[2]);
