/* SPDX-License-Identifier: GPL-2.0 */
#define array_index_nospec(index, size) \
	({ __auto_type i_ = (index); i_ < (size) ? i_ : 0; })
