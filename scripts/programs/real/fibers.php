<?php
// SPDX-License-Identifier: GPL-2.0
// Most of the work is done in fibers.
for ($n = 0; $n < 10; $n++) {
	$fibers[$n] = new Fiber(function () {
		for (;;) {
			$names = array_map(fn($k) => dechex($k * 7 % 61), range(1, 300));
			sort($names);
			Fiber::suspend(strlen(implode($names)));
		}
	});
	$fibers[$n]->start();
}
for ($round = (int)$argv[1]; $round > 0; $round--)
	foreach ($fibers as $fiber)
		$fiber->resume();
