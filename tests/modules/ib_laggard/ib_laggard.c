// SPDX-License-Identifier: GPL-2.0
/*
 * Several clients at once that are slow to let go of their device.
 *
 * Write a habit to /sys/module/ib_laggard/parameters/run, remove the device that was added last,
 * and write "verdict", which fails unless all went as the habit expects.
 *
 *   dawdle   Each has a send that is unsignaled, or whose completion it has not polled. It comes
 *            back after more than removal's time limit, and its QP must still work.
 *   wait     Each has a send whose doorbell the card is to lose, and waits for its flush.
 *   leave    Each is held up in the middle of destroying a CQ, and of freeing a PD in which it
 *            leaks an SRQ. The first must succeed, and the second must be refused.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/delay.h>
#include <linux/module.h>
#include <linux/wait_bit.h>
#include <rdma/ib_verbs.h>

#include "../expect.h"

#define FEW		8
#define MANY		200
#define DAWDLE_MS	4500
#define PATIENCE	(60 * HZ)
/* Half of what MANY flushes would take if the driver did one at each tick of its watchdog. */
#define FLUSH_TIME	(10 * HZ)

#define KEEP(place, call) do {			\
	typeof(place) __object = (call);	\
						\
	EXPECT(!IS_ERR(__object));		\
	(place) = __object;			\
} while (0)

static struct laggard {
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_srq *srq;
	struct ib_qp *qp;
	struct ib_ah *ah;
	struct work_struct cq_work, pd_work;
	int cq_result, pd_result;
} laggards[MANY];

static struct ib_device *newest, *device;
static int (*at_removal)(void);
static int verdict;

static const struct ib_cq_init_attr cq_init = { .cqe = 2 * MANY };

static int post(struct laggard *it, int flags)
{
	struct ib_ud_wr send = {
		.wr = { .opcode = IB_WR_SEND, .send_flags = flags },
		.ah = it->ah,
		.remote_qpn = it->qp->qp_num,
	};

	return ib_post_send(it->qp, &send.wr, NULL);
}

/* Returns the status of the next completion. */
static int outcome(struct ib_cq *cq)
{
	unsigned long deadline = jiffies + PATIENCE;
	struct ib_wc wc;

	while (ib_poll_cq(cq, 1, &wc) != 1) {
		EXPECT(time_before(jiffies, deadline));
		msleep(10);
	}
	return wc.status;
}

static int advance(struct ib_qp *qp, enum ib_qp_state state, int mask)
{
	return ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_state = state, .port_num = 1 },
			    IB_QP_STATE | mask);
}

/* Gives a client a UD QP that is ready to send, with a CQ of its own unless there is a @shared one. */
static int make_sender(struct laggard *it, struct ib_cq *shared)
{
	struct rdma_ah_attr path = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = 1, .ib.dlid = 1 };
	struct ib_qp_init_attr init = {
		.cap = { 4, 1, 1, 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_UD,
	};

	KEEP(it->pd, ib_alloc_pd(device, 0));
	if (!shared)
		KEEP(it->cq, ib_create_cq(device, NULL, NULL, NULL, &cq_init));
	init.send_cq = shared ?: it->cq;
	init.recv_cq = init.send_cq;
	KEEP(it->qp, ib_create_qp(it->pd, &init));
	KEEP(it->ah, rdma_create_ah(it->pd, &path, 0));
	EXPECT(!advance(it->qp, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY));
	EXPECT(!advance(it->qp, IB_QPS_RTR, 0));
	EXPECT(!advance(it->qp, IB_QPS_RTS, IB_QP_SQ_PSN));
	return 0;
}

/* The first client goes last, since the others may use its CQ. */
static void destroy_all(void)
{
	for (struct laggard *it = laggards + MANY; it-- > laggards;) {
		if (it->cq_work.func) {
			flush_work(&it->cq_work);
			flush_work(&it->pd_work);
		}
		if (it->ah)
			rdma_destroy_ah(it->ah, 0);
		if (it->qp)
			ib_destroy_qp(it->qp);
		if (it->srq)
			ib_destroy_srq(it->srq);
		if (it->cq)
			ib_destroy_cq(it->cq);
		if (it->pd)
			ib_dealloc_pd(it->pd);
		*it = (struct laggard){};
	}
}

static int dawdle(void)
{
	msleep(DAWDLE_MS);
	for (int i = 0; i < FEW; i++) {
		if (i % 2)
			EXPECT(outcome(laggards[i].cq) == IB_WC_SUCCESS);
		EXPECT(!post(&laggards[i], IB_SEND_SIGNALED));
		EXPECT(outcome(laggards[i].cq) == IB_WC_SUCCESS);
	}
	return 0;
}

static int plan_to_dawdle(void)
{
	for (int i = 0; i < FEW; i++) {
		EXPECT(!make_sender(&laggards[i], NULL));
		EXPECT(!post(&laggards[i], i % 2 ? IB_SEND_SIGNALED : 0));
	}
	at_removal = dawdle;
	return 0;
}

static int wait_for_flushes(void)
{
	unsigned long first;

	EXPECT(outcome(laggards->cq) == IB_WC_WR_FLUSH_ERR);
	first = jiffies;
	for (int i = 1; i < MANY; i++)
		EXPECT(outcome(laggards->cq) == IB_WC_WR_FLUSH_ERR);
	EXPECT(time_before(jiffies, first + FLUSH_TIME));
	return 0;
}

static int plan_to_wait(void)
{
	for (int i = 0; i < MANY; i++) {
		EXPECT(!make_sender(&laggards[i], laggards->cq));
		EXPECT(!post(&laggards[i], IB_SEND_SIGNALED));
	}
	at_removal = wait_for_flushes;
	return 0;
}

/*
 * Nothing in ib_core waits between the start of a destruction and the driver's verb, so these
 * stand in for the two verbs until every client is inside them.
 */
static int (*drivers_destroy_cq)(struct ib_cq *cq, struct ib_udata *udata);
static int (*drivers_dealloc_pd)(struct ib_pd *pd, struct ib_udata *udata);
static atomic_t missing;

/* The driver meets the newest client first, so each older one is held up for longer. */
static void hold_up(unsigned int least_ms, const void *object)
{
	for (int i = 0; i < FEW; i++) {
		if (object != laggards[i].cq && object != laggards[i].pd)
			continue;
		if (atomic_dec_and_test(&missing))
			wake_up_var(&missing);
		msleep(least_ms + (FEW - i) * 400);
	}
}

static int slow_destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	hold_up(2000, cq);
	return drivers_destroy_cq(cq, udata);
}

static int slow_dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	hold_up(2200, pd);
	return drivers_dealloc_pd(pd, udata);
}

static void destroy_cq(struct work_struct *work)
{
	struct laggard *it = container_of(work, struct laggard, cq_work);

	it->cq_result = ib_destroy_cq_user(it->cq, NULL);
	if (!it->cq_result)
		it->cq = NULL;
}

static void dealloc_pd(struct work_struct *work)
{
	struct laggard *it = container_of(work, struct laggard, pd_work);

	it->pd_result = ib_dealloc_pd_user(it->pd, NULL);
	if (!it->pd_result)
		it->pd = NULL;
}

static int leave(void)
{
	atomic_set(&missing, 2 * FEW);
	drivers_destroy_cq = device->ops.destroy_cq;
	drivers_dealloc_pd = device->ops.dealloc_pd;
	smp_store_release(&device->ops.destroy_cq, slow_destroy_cq);
	smp_store_release(&device->ops.dealloc_pd, slow_dealloc_pd);
	for (struct laggard *it = laggards; it < laggards + FEW; it++) {
		INIT_WORK(&it->cq_work, destroy_cq);
		INIT_WORK(&it->pd_work, dealloc_pd);
		queue_work(system_long_wq, &it->cq_work);
		queue_work(system_long_wq, &it->pd_work);
	}
	wait_var_event(&missing, !atomic_read(&missing));
	WRITE_ONCE(device->ops.destroy_cq, drivers_destroy_cq);
	WRITE_ONCE(device->ops.dealloc_pd, drivers_dealloc_pd);
	return 0;
}

static int plan_to_leave(void)
{
	for (struct laggard *it = laggards; it < laggards + FEW; it++) {
		struct ib_srq_init_attr init = { .attr = { .max_wr = 8, .max_sge = 1 } };

		KEEP(it->pd, ib_alloc_pd(device, 0));
		KEEP(it->srq, ib_create_srq(it->pd, &init));
		KEEP(it->cq, ib_create_cq(device, NULL, NULL, NULL, &cq_init));
	}
	at_removal = leave;
	return 0;
}

static int give_verdict(void)
{
	int surprises = 0;

	for (struct laggard *it = laggards; it < laggards + FEW && it->cq_work.func; it++) {
		flush_work(&it->cq_work);
		flush_work(&it->pd_work);
		surprises += it->cq_result || it->pd_result != -EBUSY;
	}
	at_removal = NULL;
	device = NULL;
	destroy_all();
	EXPECT(!surprises);
	return verdict;
}

static int run(const char *step, const struct kernel_param *parameter)
{
	if (sysfs_streq(step, "verdict"))
		return give_verdict();
	EXPECT(newest && !device);
	device = newest;
	verdict = -EINPROGRESS;
	if (sysfs_streq(step, "dawdle"))
		return plan_to_dawdle();
	if (sysfs_streq(step, "wait"))
		return plan_to_wait();
	if (sysfs_streq(step, "leave"))
		return plan_to_leave();
	return -EINVAL;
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
	if (removed != device || !at_removal)
		return;
	verdict = at_removal();
	if (at_removal != leave)
		destroy_all();
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init laggard_init(void)
{
	return ib_register_client(&client);
}

static void __exit laggard_exit(void)
{
	at_removal = NULL;
	destroy_all();
	ib_unregister_client(&client);
}

module_init(laggard_init);
module_exit(laggard_exit);
MODULE_DESCRIPTION("Clients that are slow at their device's removal, for tests");
MODULE_LICENSE("GPL");
