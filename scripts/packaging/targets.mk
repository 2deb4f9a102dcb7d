# SPDX-License-Identifier: GPL-2.0
# Installing and packaging. The top Makefile includes this, and sets KDIR and KBUILD.

LBRCS_VERSION := $(shell sed -n 's/^.define LBRCS_VERSION.*"\(.*\)"/\1/p' \
		   include/lbrcs_version.h)
DKMS_MODULE := lbr-callstack/$(LBRCS_VERSION)
DKMS_SOURCE = $(DESTDIR)/usr/src/lbr-callstack-$(LBRCS_VERSION)
DEB_DIR ?= .
RPM_DIR ?= .
# What a package is built from.
PACKAGED := COPYING Kbuild Makefile README Documentation arch-x86-lbr callstack include tools \
	    scripts/packaging

# The kernel that KDIR builds for, which need not be the running one.
RELEASE = $(or $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' \
			"$(KDIR)/include/generated/utsrelease.h"), \
	       $(error No kernel headers in $(KDIR): install them, or set KDIR=))
INSTALL_MOD_DIR ?= updates
DEPMOD_ALL = /sbin/depmod --all --basedir "$(or $(INSTALL_MOD_PATH),/)" $(RELEASE)

TOOLS = $(MAKE) -C tools $(if $(O),O="$(abspath $(O))")

.PHONY: tools clean-tools install uninstall install-tools uninstall-tools
.PHONY: dkms-source dkms-install dkms-uninstall deb rpm

tools: ## build tools/lbrctl; takes CC=, CFLAGS=, LDFLAGS= and O=
	+$(TOOLS)

clean: clean-tools
clean-tools:
	+$(TOOLS) clean

install: modules ## install the module for KDIR's kernel; takes INSTALL_MOD_PATH=
	+$(KBUILD) INSTALL_MOD_DIR="$(INSTALL_MOD_DIR)" DEPMOD=true modules_install
	$(DEPMOD_ALL)

uninstall: ## undo make install
	rm -f "$(INSTALL_MOD_PATH)/lib/modules/$(RELEASE)/$(INSTALL_MOD_DIR)"/lbr_callstack.ko*
	$(DEPMOD_ALL)

install-tools: ## install lbrctl and its man page; takes PREFIX= and DESTDIR=
	+$(TOOLS) install

uninstall-tools: ## undo make install-tools
	+$(TOOLS) uninstall

# Only sources: DKMS would take objects built for another kernel as up to date.
dkms-source:
	rm -rf "$(DKMS_SOURCE)"
	find Kbuild Makefile arch-x86-lbr callstack include -type f \
		\( -name '*.[chS]' -o -name Kbuild -o -name Makefile \) \
		-exec install -D -m 644 {} "$(DKMS_SOURCE)/{}" \;
	sed 's/@VERSION@/$(LBRCS_VERSION)/' scripts/packaging/dkms.conf >"$(DKMS_SOURCE)/dkms.conf"

dkms-install: dkms-uninstall ## register the module with DKMS, which rebuilds it for new kernels
	+$(MAKE) dkms-source
	env -u MAKEFLAGS dkms install $(DKMS_MODULE) -k $(RELEASE)

dkms-uninstall: ## undo make dkms-install
	known=$$(dkms status $(DKMS_MODULE)) && { [ -z "$$known" ] || dkms remove $(DKMS_MODULE) --all; }
	rm -rf "$(DKMS_SOURCE)"

deb: ## build the packages lbr-callstack-dkms and lbrctl, in DEB_DIR=
	env -u MAKEFLAGS scripts/packaging/build-deb $(LBRCS_VERSION) "$(DEB_DIR)" $(PACKAGED)

rpm: ## the same two as RPMs, in RPM_DIR=
	env -u MAKEFLAGS scripts/packaging/build-rpm $(LBRCS_VERSION) "$(RPM_DIR)" $(PACKAGED)
