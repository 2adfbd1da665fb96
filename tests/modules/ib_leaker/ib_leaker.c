// SPDX-License-Identifier: GPL-2.0
/*
 * A client that keeps one object of each kind when its device goes, and uses them afterwards.
 *
 * Write a step to /sys/module/ib_leaker/parameters/run:
 *
 *   create    makes the objects on the device that was added last
 *   hammer    starts a thread that calls verbs on them without pause
 *   call      calls each verb, all of which must be refused or come to nothing
 *   destroy   stops the thread and destroys the objects, which must succeed
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#include "../expect.h"

#define GROUP_LID 0xc0de

#define KEEP(place, call) do {			\
	typeof(place) __object = (call);	\
						\
	EXPECT(!IS_ERR(__object));		\
	(place) = __object;			\
} while (0)

static union ib_gid group = { .raw = { 0xff, 0x12, [15] = 0x4c } };
static struct ib_device *newest, *device;
static struct ib_pd *pd;
static struct ib_cq *pooled_cq, *own_cq;
static struct ib_srq *srq;
static struct ib_qp *rc, *ud;
static struct ib_ah *ah;
static bool attached;
static struct task_struct *hammerer;

static unsigned long refusals;
module_param(refusals, ulong, 0444);
MODULE_PARM_DESC(refusals, "How many of the thread's polls have failed");

static struct rdma_ah_attr path = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = 1, .ib.dlid = 1 };
static struct ib_srq_init_attr srq_init = { .attr = { .max_wr = 8, .max_sge = 1 } };
static const struct ib_cq_init_attr cq_init = { .cqe = 64 };

static void on_completion(struct ib_cq *cq, struct ib_wc *wc)
{
}

static struct ib_cqe cqe = { .done = on_completion };
static const struct ib_recv_wr receive = { .wr_cqe = &cqe };

static struct ib_qp *new_qp(enum ib_qp_type type, struct ib_cq *cq, struct ib_srq *shared)
{
	struct ib_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.srq = shared,
		.cap = { 8, shared ? 0 : 8, 1, shared ? 0 : 1 },
		.qp_type = type,
	};

	return ib_create_qp(pd, &init);
}

static int advance(struct ib_qp *qp, enum ib_qp_state state, int mask)
{
	return ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_state = state, .port_num = 1 },
			    IB_QP_STATE | mask);
}

static int create(void)
{
	EXPECT(newest && !pd);
	device = newest;
	refusals = 0;
	/* The domain brings a region with it. */
	KEEP(pd, ib_alloc_pd(device, 0));
	KEEP(pooled_cq, ib_alloc_cq(device, NULL, 64, 0, IB_POLL_WORKQUEUE));
	KEEP(own_cq, ib_create_cq(device, NULL, NULL, NULL, &cq_init));
	KEEP(srq, ib_create_srq(pd, &srq_init));
	KEEP(rc, new_qp(IB_QPT_RC, pooled_cq, srq));
	KEEP(ud, new_qp(IB_QPT_UD, own_cq, NULL));
	KEEP(ah, rdma_create_ah(pd, &path, 0));
	EXPECT(!advance(rc, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS));
	EXPECT(!advance(ud, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY));
	EXPECT(!advance(ud, IB_QPS_RTR, 0));
	EXPECT(!advance(ud, IB_QPS_RTS, IB_QP_SQ_PSN));
	EXPECT(!ib_attach_mcast(ud, &group, GROUP_LID));
	attached = true;
	EXPECT(!ib_post_recv(ud, &receive, NULL));
	EXPECT(!ib_post_srq_recv(srq, &receive, NULL));
	return 0;
}

static int hammer(void *unused)
{
	while (!kthread_should_stop()) {
		struct ib_qp_init_attr init;
		struct ib_qp_attr attr;
		struct ib_ah *other;
		struct ib_wc wc;

		for (int i = 0; i < 64; i++) {
			if (ib_poll_cq(own_cq, 1, &wc) < 0)
				refusals++;
			ib_post_recv(ud, &receive, NULL);
			ib_post_srq_recv(srq, &receive, NULL);
			other = rdma_create_ah(pd, &path, 0);
			if (!IS_ERR(other))
				rdma_destroy_ah(other, 0);
		}
		ib_query_qp(ud, &attr, IB_QP_STATE, &init);
		fsleep(2000);
	}
	return 0;
}

static int call(void)
{
	struct ib_ud_wr send = { .wr = { .wr_cqe = &cqe, .opcode = IB_WR_SEND }, .ah = ah };
	struct ib_qp_init_attr init;
	struct ib_port_attr port;
	struct ib_srq_attr limit = {};
	struct rdma_ah_attr address;
	struct ib_qp_attr attr;
	struct ib_wc wc;
	u16 pkey;

	EXPECT(ah);
	EXPECT(!ib_post_send(ud, &send.wr, NULL));
	EXPECT(!ib_post_recv(ud, &receive, NULL));
	EXPECT(!ib_post_srq_recv(srq, &receive, NULL));
	EXPECT(ib_poll_cq(own_cq, 1, &wc) < 0);
	EXPECT(ib_req_notify_cq(own_cq, IB_CQ_NEXT_COMP) < 0);
	EXPECT(advance(ud, IB_QPS_ERR, 0) < 0);
	EXPECT(ib_query_qp(rc, &attr, IB_QP_STATE, &init) < 0);
	EXPECT(ib_attach_mcast(ud, &group, GROUP_LID) < 0);
	EXPECT(ib_modify_srq(srq, &limit, IB_SRQ_LIMIT) < 0);
	EXPECT(ib_query_srq(srq, &limit) < 0);
	EXPECT(rdma_query_ah(ah, &address) < 0);
	EXPECT(ib_query_port(device, 1, &port) < 0);
	EXPECT(ib_query_pkey(device, 1, 0, &pkey) < 0);
	EXPECT(ib_modify_port(device, 1, 0, &(struct ib_port_modify){}) < 0);
	EXPECT(IS_ERR(ib_alloc_pd(device, 0)));
	EXPECT(IS_ERR(device->ops.get_dma_mr(pd, IB_ACCESS_LOCAL_WRITE)));
	EXPECT(IS_ERR(ib_create_cq(device, NULL, NULL, NULL, &cq_init)));
	EXPECT(IS_ERR(ib_create_srq(pd, &srq_init)));
	EXPECT(IS_ERR(new_qp(IB_QPT_UD, own_cq, NULL)));
	EXPECT(IS_ERR(rdma_create_ah(pd, &path, 0)));
	return 0;
}

static int destroy(void)
{
	int failures = 0;

	if (hammerer)
		kthread_stop(no_free_ptr(hammerer));
	if (attached)
		failures += !!ib_detach_mcast(ud, &group, GROUP_LID);
	attached = false;
	if (ah)
		failures += !!rdma_destroy_ah_user(no_free_ptr(ah), 0, NULL);
	if (ud)
		failures += !!ib_destroy_qp(no_free_ptr(ud));
	if (rc)
		failures += !!ib_destroy_qp(no_free_ptr(rc));
	if (srq)
		failures += !!ib_destroy_srq_user(no_free_ptr(srq), NULL);
	if (own_cq)
		failures += !!ib_destroy_cq_user(no_free_ptr(own_cq), NULL);
	if (pooled_cq)
		ib_free_cq(no_free_ptr(pooled_cq));
	if (pd)
		failures += !!ib_dealloc_pd_user(no_free_ptr(pd), NULL);
	EXPECT(!failures);
	return 0;
}

static int run(const char *step, const struct kernel_param *parameter)
{
	if (sysfs_streq(step, "create"))
		return create();
	if (sysfs_streq(step, "call"))
		return call();
	if (sysfs_streq(step, "destroy"))
		return destroy();
	if (!sysfs_streq(step, "hammer"))
		return -EINVAL;
	EXPECT(ah && !hammerer);
	KEEP(hammerer, kthread_run(hammer, NULL, KBUILD_MODNAME));
	return 0;
}
module_param_cb(run, &(const struct kernel_param_ops){ .set = run }, NULL, 0200);

static int add_device(struct ib_device *added)
{
	newest = added;
	return 0;
}

static void remove_device(struct ib_device *removed, void *unused)
{
	cmpxchg(&newest, removed, NULL);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init leaker_init(void)
{
	return ib_register_client(&client);
}

static void __exit leaker_exit(void)
{
	destroy();
	ib_unregister_client(&client);
}

module_init(leaker_init);
module_exit(leaker_exit);
MODULE_DESCRIPTION("Leaks verbs objects and uses them late, for tests");
MODULE_LICENSE("GPL");
