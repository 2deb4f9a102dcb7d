# SPDX-License-Identifier: GPL-2.0
#
# The targets for people. Kbuild describes the module; the kernel never reads this file.

KDIR ?= /lib/modules/$(or $(KERNELRELEASE),$(shell uname -r))/build
# V=, W=, C=, LLVM= and the like reach kbuild through MAKEFLAGS.
KBUILD = $(MAKE) -C "$(KDIR)" M="$(CURDIR)"

# As CMD is the user's text, make must not expand it, nor pass it on to another make.
override DEMO_COMMAND := $(value CMD)
export DEMO_COMMAND
unexport CMD

.PHONY: modules clean help lint prove test test-matrix demo

modules: ## build ./lbr_callstack.ko (the default); takes KDIR=, V=, W=, C= and LLVM=
	@test -d "$(KDIR)" || { echo "No kernel headers in $(KDIR): install" \
		"linux-headers-$$(uname -r), or set KDIR=" >&2; exit 1; }
	+$(KBUILD) modules

clean: ## remove what was built in this tree
	find . -name .git -prune -o \( -name '*.o' -o -name '*.ko' -o -name '*.mod' -o \
		-name '*.mod.c' -o -name '.*.cmd' -o -name '.*.d' \) -type f -exec rm {} +
	rm -rf Module.symvers modules.order results

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

lint: ## run sparse, W=1, checkpatch and the other static checks
	@scripts/test -m lint

prove: ## prove with Frama-C that the parser and the decoder are safe on any bytes
	@scripts/prove

test: ## run lint, KUnit and the end-to-end tests, in emulated guests
	@scripts/test

test-matrix: ## the same and the slow tests, on each kernel and each main CPU model
	@scripts/test --matrix

demo: ## profile perl, or CMD='...', in a guest with the module off and on
	@scripts/demo $${DEMO_COMMAND:+-- "$$DEMO_COMMAND"}

# The copy that DKMS builds has no scripts/.
-include scripts/packaging/targets.mk
-include scripts/bench/targets.mk
