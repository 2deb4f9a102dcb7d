/* SPDX-License-Identifier: GPL-2.0 */
/* The release. The module, the tool, DKMS and the packages all take it from here. */
#ifndef LBRCS_VERSION_H
#define LBRCS_VERSION_H

#define LBRCS_VERSION	"0.3.0"

#endif /* LBRCS_VERSION_H */
