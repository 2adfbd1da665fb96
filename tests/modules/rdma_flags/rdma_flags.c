// SPDX-License-Identifier: GPL-2.0
/*
 * Logs what the core has recorded for each port of each device, and which of
 * the C headers' constants that is: a witness that shares no code with Rust.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define NAMED(flags) case flags: return #flags

static const char *constant(u32 flags)
{
	switch (flags) {
	NAMED(RDMA_CORE_PORT_IBA_IB);
	NAMED(RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI);
	NAMED(RDMA_CORE_PORT_IBA_ROCE);
	NAMED(RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP);
	NAMED(RDMA_CORE_PORT_IBA_ROCE | RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP);
	NAMED(RDMA_CORE_PORT_IWARP);
	NAMED(RDMA_CORE_PORT_USNIC);
	NAMED(RDMA_CORE_PORT_RAW_PACKET);
	}
	return "no constant";
}

static int log_ports(struct ib_device *device)
{
	u32 port;

	rdma_for_each_port(device, port) {
		u32 flags = ib_port_immutable_read(device, port)->core_cap_flags;

		pr_info("%s/%u %#010x %zu %s\n", dev_name(&device->dev), port, flags,
			rdma_max_mad_size(device, port), constant(flags));
	}
	return 0;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = log_ports,
	.no_kverbs_req = true,
};

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Logs the capability flags of RDMA ports");
MODULE_LICENSE("GPL");
