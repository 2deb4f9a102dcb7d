#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# dump_code.sh PID: copies the code that a process has generated to $CODE_DUMP, as one file for
# each mapping, named after its address. The jobs run this last, so that the judge can read it.
set -eu

grep -E '^\S+ ..x. \S+ \S+ (0 *|[0-9]+ +/dev/zero.*)$' "/proc/$1/maps" |
	while IFS='- ' read -r start end _; do
		dd if="/proc/$1/mem" of="$CODE_DUMP/$start" bs=64K iflag=skip_bytes,count_bytes \
			skip=$((0x$start)) count=$((0x$end - 0x$start)) status=none
	done
