# SPDX-License-Identifier: GPL-2.0
# Builds and installs lbrctl. O= names a directory for everything that is built.

O ?= .
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man

CFLAGS ?= -O2 -g -fstack-protector-strong -D_FORTIFY_SOURCE=2
LDFLAGS ?= -Wl,-z,relro,-z,now
override CPPFLAGS += -D_GNU_SOURCE -iquote ../include
override CFLAGS += -std=gnu11 -Wall -Wextra -Wshadow -Wmissing-prototypes

objects := $(patsubst %.c,$(O)/%.o,$(wildcard *.c))
program := $(DESTDIR)$(BINDIR)/lbrctl
manual := $(DESTDIR)$(MANDIR)/man8/lbrctl.8

$(O)/lbrctl: $(objects)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(O)/%.o: %.c $(wildcard *.h) ../include/lbrcs_version.h
	@mkdir -p $(O)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

install: $(O)/lbrctl
	install -D -m 755 $< "$(program)"
	install -D -m 644 lbrctl.8 "$(manual)"

uninstall:
	rm -f "$(program)" "$(manual)"

clean:
	rm -f $(O)/lbrctl $(objects)

.PHONY: install uninstall clean
