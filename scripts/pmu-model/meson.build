# SPDX-License-Identifier: GPL-2.0
i386_ss.add(files(
  'cost.c',
  'counters.c',
  'debug-store.c',
  'execution.c',
  'lbr.c',
  'options.c',
  'parts.c',
  'registers.c',
))
