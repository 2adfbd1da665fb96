/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads for the rdma crate. bindgen_parameters selects from it. */

#include <linux/in.h>
#include <linux/in6.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/iw_cm.h>

#include "shims.c"

/* Exported, but declared only in a header that is private to ib_core. */
void rdma_restrack_del(struct rdma_restrack_entry *res);

/* Constants that bindgen cannot work out from their macros. */
enum {
	RUST_RDMA_FW_VERSION_NAME_MAX = IB_FW_VERSION_NAME_MAX,
	RUST_RDMA_BUNDLE_UDATA_OFFSET = offsetof(struct uverbs_attr_bundle, driver_udata),
};
