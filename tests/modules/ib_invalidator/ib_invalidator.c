// SPDX-License-Identifier: GPL-2.0
/*
 * Lets a modelled card stand in for a modern one, which sends with invalidate when its client asks.
 *
 * The driver would make a plain send of such a request. This module makes it a send with the key as
 * immediate data, which the model's fault "immediate-invalidates" puts on the wire as it was meant.
 * It serves the first device that it meets, and cannot be unloaded.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static typeof_member(struct ib_device_ops, post_send) driver_post_send;

static int post_send(struct ib_qp *qp, const struct ib_send_wr *first, const struct ib_send_wr **bad)
{
	/* The storage servers set the opcode and the key anew for each reply. */
	for (struct ib_send_wr *wr = (struct ib_send_wr *)first; wr; wr = wr->next) {
		if (wr->opcode == IB_WR_SEND_WITH_INV) {
			wr->opcode = IB_WR_SEND_WITH_IMM;
			wr->ex.imm_data = cpu_to_be32(wr->ex.invalidate_rkey);
		}
	}
	return driver_post_send(qp, first, bad);
}

static int add(struct ib_device *device)
{
	if (cmpxchg(&driver_post_send, NULL, device->ops.post_send))
		return -EOPNOTSUPP;
	WRITE_ONCE(device->ops.post_send, post_send);
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add };

static int __init start(void)
{
	return ib_register_client(&client);
}
module_init(start);

MODULE_DESCRIPTION("Passes sends with invalidate to a modelled InfiniHost card");
MODULE_LICENSE("GPL");
