// SPDX-License-Identifier: GPL-2.0
/*
 * Drives the kernel verbs for `make bench`, through ib_core alone.
 *
 * It binds to the first adapter, whose first port must be active. Each write to
 * /proc/ib_bench runs one series of samples:
 *
 *   post_send|post_recv|poll_cq SHAPE|floor BATCH
 *   post_send|post_recv|poll_cq cpus BATCH
 *   control VERB|all
 *   interrupt
 *   connect
 *
 * except for "hold COUNT", which keeps that many idle QPs until the next one.
 * Every QP talks to itself, and every completion is checked.
 */

#include <linux/module.h>
#include <linux/proc_fs.h>
#include <rdma/ib_verbs.h>

#include "control.h"
#include "fixture.h"
#include "floor.h"
#include "two_cpus.h"

#define MAX_HELD	4096

/* These two are guarded by bench_lock. */
static struct ib_qp *held[MAX_HELD];
static unsigned int held_count;
/* Set by the interrupt handler. */
static bool notified;

static void on_completion(struct ib_cq *cq, void *context)
{
	WRITE_ONCE(notified, true);
}

/* Polls until @wc has @batch completions, of which it has @have, and checks them. */
static int finish_polling(struct ib_cq *cq, struct ib_wc *wc, int have, int batch)
{
	unsigned long deadline = jiffies + PATIENCE;

	while (have >= 0 && have < batch) {
		int more;

		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		fsleep(1000);
		more = ib_poll_cq(cq, batch - have, wc + have);
		have = more < 0 ? more : have + more;
	}
	for (int i = 0; i < have; i++)
		if (wc[i].status != IB_WC_SUCCESS || wc[i].wr_id != i)
			return -EIO;
	return min(have, 0);
}

static int poll_both(int batch, bool sampled)
{
	int sent, received, receives = sends[0].wr.opcode == IB_WR_SEND ? batch : 0;

	mark(MARK_PAUSE);
	if (sampled)
		mark(MARK_BEGIN);
	sent = ib_poll_cq(send_cq, batch, completions);
	received = ib_poll_cq(recv_cq, batch, completions + batch);
	if (sent == batch && received == receives)
		mark(MARK_END);
	else
		mark(MARK_DISCARD);
	return finish_polling(send_cq, completions, sent, batch) ?:
	       finish_polling(recv_cq, completions + batch, received, receives);
}

static int traffic_round(struct ib_qp *qp, enum step step, int batch)
{
	int error = 0;

	if (qp->srq)
		error = SAMPLE_IF(step == POST_RECV, ib_post_srq_recv(qp->srq, recvs, NULL));
	else if (sends[0].wr.opcode == IB_WR_SEND)
		error = SAMPLE_IF(step == POST_RECV, ib_post_recv(qp, recvs, NULL));
	return error ?:
	       SAMPLE_IF(step == POST_SEND, ib_post_send(qp, &sends[0].wr, NULL)) ?:
	       poll_both(batch, step == POLL_CQ);
}

/* The interrupt is held off until the sample has begun. */
static int interrupt_round(struct ib_qp *qp)
{
	unsigned long deadline = jiffies + PATIENCE;
	int error = ib_post_recv(qp, recvs, NULL) ?: ib_req_notify_cq(recv_cq, IB_CQ_NEXT_COMP);

	if (error)
		return error;
	WRITE_ONCE(notified, false);
	local_irq_disable();
	error = ib_post_send(qp, &sends[0].wr, NULL);
	mark(MARK_PAUSE);
	mark(MARK_BEGIN);
	local_irq_enable();
	while (!error && !READ_ONCE(notified)) {
		mark(MARK_PAUSE);
		if (time_after(jiffies, deadline))
			error = -ETIMEDOUT;
	}
	mark(MARK_END);
	return error ?: poll_both(1, false);
}

/* With NO_STEP, samples the interrupt handler. */
static int traffic_series(const struct shape *shape, struct ib_srq *srq, enum step step, int batch)
{
	struct rdma_ah_attr address;
	struct ib_ah *ah;
	struct ib_qp *qp;
	int error = own_address(&address);

	if (error)
		return error;
	ah = rdma_create_ah(pd, &address, RDMA_CREATE_AH_SLEEPABLE);
	if (IS_ERR(ah))
		return PTR_ERR(ah);
	qp = create_qp(shape, srq);
	error = PTR_ERR_OR_ZERO(qp);
	if (!error) {
		error = connect_qp(qp, &address);
		prepare_requests(shape, qp->qp_num, ah, batch);
		for (int i = 0; i < ROUNDS && !error; i++)
			error = step == NO_STEP ? interrupt_round(qp) : traffic_round(qp, step, batch);
		ib_destroy_qp(qp);
	}
	rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	mark(MARK_END_SERIES);
	return error;
}

static int srq_series(const struct shape *shape, enum step step, int batch)
{
	struct ib_srq_init_attr init = { .attr = { .max_wr = DEPTH, .max_sge = shape->segments } };
	struct ib_srq *srq = ib_create_srq(pd, &init);
	int error;

	if (IS_ERR(srq))
		return PTR_ERR(srq);
	error = traffic_series(shape, srq, step, batch);
	ib_destroy_srq(srq);
	return error;
}

static int bare_series(enum step step, int batch)
{
	struct floor_queue *queue = &floor_queue;

	/* A driver knows neither its queue nor its requests beforehand. */
	OPTIMIZER_HIDE_VAR(queue);
	prepare_requests(plain, 0, NULL, batch);
	for (int i = 0; i < ROUNDS; i++) {
		ready_floor_cqes(queue, batch);
		mark(MARK_BEGIN);
		if (step == POST_SEND) {
			floor_post_send(queue, &sends[0].wr);
		} else if (step == POST_RECV) {
			floor_post_recv(queue, recvs);
		} else {
			floor_poll_cq(queue, completions, batch);
			floor_poll_cq(queue, completions + batch, batch);
		}
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
	return 0;
}

static int connect_series(void)
{
	struct rdma_ah_attr address;
	int error = own_address(&address);

	for (int i = 0; i < ROUNDS / 2 && !error; i++) {
		struct ib_qp *qp;

		mark(MARK_BEGIN_WAITING);
		qp = create_qp(plain, NULL);
		error = PTR_ERR_OR_ZERO(qp);
		if (!error) {
			error = connect_qp(qp, &address);
			ib_destroy_qp(qp);
		}
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
	return error;
}

static int hold(unsigned int count)
{
	while (held_count > count)
		ib_destroy_qp(held[--held_count]);
	while (held_count < count) {
		struct ib_qp *qp = create_qp(plain, NULL);

		if (IS_ERR(qp))
			return PTR_ERR(qp);
		held[held_count++] = qp;
	}
	return 0;
}

static int run(const char *command)
{
	char verb[16], service[6];
	unsigned int count;
	int step;

	if (sysfs_streq(command, "interrupt"))
		return traffic_series(plain, NULL, NO_STEP, 1);
	if (sysfs_streq(command, "connect"))
		return connect_series();
	if (sscanf(command, "control %15s", verb) == 1)
		return control_series(verb);
	if (sscanf(command, "hold %u", &count) == 1)
		return count <= MAX_HELD ? hold(count) : -E2BIG;
	if (sscanf(command, "%15s %5s %u", verb, service, &count) != 3 || !count || count > MAX_BATCH)
		return -EINVAL;
	step = match_string(step_names, ARRAY_SIZE(step_names), verb);
	if (step >= 0 && !strcmp(service, "floor"))
		return bare_series(step, count);
	if (step >= 0 && !strcmp(service, "cpus"))
		return two_cpu_series(step, count);
	for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++)
		if (step >= 0 && !strcmp(service, shape->name))
			return shape->has_srq ? srq_series(shape, step, count) :
						traffic_series(shape, NULL, step, count);
	return -EINVAL;
}

static ssize_t write_command(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	char command[64] = {};

	if (size >= sizeof(command))
		return -EINVAL;
	if (copy_from_user(command, text, size))
		return -EFAULT;

	guard(mutex)(&bench_lock);
	return (device ? run(command) : -ENODEV) ?: size;
}

static const struct proc_ops command_ops = {
	.proc_write = write_command,
};

static int add_device(struct ib_device *new)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 2 * DEPTH - 1 };
	int error = -ENOMEM;

	guard(mutex)(&bench_lock);
	if (device)
		return -EOPNOTSUPP;
	buffer = dma_alloc_coherent(new->dma_device, PAGE_SIZE, &buffer_dma, GFP_KERNEL);
	if (!buffer)
		return error;
	pd = ib_alloc_pd(new, IB_PD_UNSAFE_GLOBAL_RKEY);
	error = PTR_ERR_OR_ZERO(pd);
	if (error)
		goto free_buffer;
	send_cq = ib_create_cq(new, on_completion, NULL, NULL, &cq_attr);
	error = PTR_ERR_OR_ZERO(send_cq);
	if (error)
		goto free_pd;
	recv_cq = ib_create_cq(new, on_completion, NULL, NULL, &cq_attr);
	error = PTR_ERR_OR_ZERO(recv_cq);
	if (error)
		goto free_send_cq;
	device = new;
	return 0;

free_send_cq:
	ib_destroy_cq(send_cq);
free_pd:
	ib_dealloc_pd(pd);
free_buffer:
	dma_free_coherent(new->dma_device, PAGE_SIZE, buffer, buffer_dma);
	return error;
}

static void remove_device(struct ib_device *old, void *unused)
{
	guard(mutex)(&bench_lock);
	hold(0);
	ib_destroy_cq(recv_cq);
	ib_destroy_cq(send_cq);
	ib_dealloc_pd(pd);
	dma_free_coherent(old->dma_device, PAGE_SIZE, buffer, buffer_dma);
	device = NULL;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init bench_init(void)
{
	int error;

	if (!proc_create(KBUILD_MODNAME, 0200, NULL, &command_ops))
		return -ENOMEM;
	error = ib_register_client(&client);
	if (error)
		remove_proc_entry(KBUILD_MODNAME, NULL);
	return error;
}

static void __exit bench_exit(void)
{
	remove_proc_entry(KBUILD_MODNAME, NULL);
	ib_unregister_client(&client);
}

module_init(bench_init);
module_exit(bench_exit);
MODULE_DESCRIPTION("Drives the kernel verbs for benchmarks");
MODULE_LICENSE("GPL");
