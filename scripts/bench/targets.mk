# SPDX-License-Identifier: GPL-2.0
# Measuring. The top Makefile includes this. scripts/bench/run has options for shorter runs.

.PHONY: bench table test-hardware check-hardware

bench: ## count the cost per switch and per sample in guests, for Documentation/cost.rst
	@scripts/bench/run cost

table: ## judge the stacks of every case in guests, for Documentation/accuracy.rst
	@scripts/bench/run accuracy

check-hardware:
	@scripts/bench/run hardware --check

test-hardware: check-hardware modules ## LOAD the module here and test it; takes CONFIRM=, TESTS=
	@scripts/bench/run hardware $${TESTS:+-k "$$TESTS"} $${QUICK:+--quick}
