// SPDX-License-Identifier: GPL-2.0
/*
 * Checks what reaches a kernel consumer from the provider rdma_faulty.
 *
 * Write the name of a case to /sys/module/ib_consumer/parameters/run.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/module.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>

#include "../expect.h"

/* The bytes that each request has room for. */
#define ROOM 100
#define RECEIVE (-1)

/* What rdma_faulty is to report. */
enum report { SENT, FETCHED, RECEIVED, WRITTEN, NOTHING, LAST_SENT };

static struct ib_device *device;
static struct ib_pd *pd;
static struct ib_cq *cq;
static struct ib_qp *qp;
static struct ib_wc wc;

/* Posts a request, and returns the status of its completion. */
static int outcome(int opcode, int flags, enum report report, u32 length)
{
	struct ib_sge list[] = { { length, ROOM - 1, report }, { .length = 1 } };
	struct ib_recv_wr receive = { .sg_list = list, .num_sge = 2 };
	struct ib_rdma_wr send = {
		.wr = { .sg_list = list, .num_sge = 2, .opcode = opcode, .send_flags = flags },
	};

	memset(&wc, 0xa5, sizeof(wc));
	EXPECT(!(opcode == RECEIVE ? ib_post_recv(qp, &receive, NULL) :
				     ib_post_send(qp, &send.wr, NULL)));
	EXPECT(ib_poll_cq(cq, 1, &wc) == 1);
	return wc.status;
}

static int lengths(void)
{
	EXPECT(outcome(RECEIVE, 0, RECEIVED, ROOM) == IB_WC_SUCCESS && wc.byte_len == ROOM);
	EXPECT(outcome(RECEIVE, 0, RECEIVED, 0) == IB_WC_SUCCESS);
	EXPECT(outcome(RECEIVE, 0, RECEIVED, ROOM + 1) == IB_WC_LOC_LEN_ERR && !wc.byte_len);
	EXPECT(outcome(RECEIVE, 0, WRITTEN, ROOM) == IB_WC_SUCCESS);
	EXPECT(outcome(RECEIVE, 0, WRITTEN, ROOM + 1) == IB_WC_LOC_LEN_ERR);
	EXPECT(outcome(IB_WR_RDMA_READ, IB_SEND_SIGNALED, FETCHED, ROOM) == IB_WC_SUCCESS);
	EXPECT(outcome(IB_WR_RDMA_READ, IB_SEND_SIGNALED, FETCHED, ROOM + 1) == IB_WC_LOC_LEN_ERR);
	return 0;
}

static int long_write(void)
{
	EXPECT(outcome(RECEIVE, 0, WRITTEN, 60000) == IB_WC_SUCCESS && wc.byte_len == 60000);
	EXPECT(outcome(RECEIVE, 0, RECEIVED, 60000) == IB_WC_LOC_LEN_ERR);
	return 0;
}

static int datagrams(void)
{
	EXPECT(outcome(RECEIVE, 0, RECEIVED, sizeof(struct ib_grh)) == IB_WC_SUCCESS);
	EXPECT(wc.src_qp == 0xffffff && wc.sl == 0xf && wc.dlid_path_bits == 0x7f);
	EXPECT(outcome(RECEIVE, 0, RECEIVED, sizeof(struct ib_grh) - 1) == IB_WC_LOC_LEN_ERR);
	EXPECT(outcome(RECEIVE, 0, WRITTEN, ROOM) == IB_WC_GENERAL_ERR);
	return 0;
}

static int opcodes(void)
{
	EXPECT(outcome(IB_WR_SEND, IB_SEND_SIGNALED, SENT, 0) == IB_WC_SUCCESS);
	EXPECT(outcome(IB_WR_SEND, IB_SEND_SIGNALED, FETCHED, 0) == IB_WC_GENERAL_ERR);
	EXPECT(outcome(IB_WR_SEND, IB_SEND_SIGNALED, RECEIVED, 0) == IB_WC_GENERAL_ERR);
	EXPECT(wc.opcode == IB_WC_SEND);
	EXPECT(outcome(RECEIVE, 0, SENT, 0) == IB_WC_GENERAL_ERR && wc.opcode == IB_WC_RECV);
	EXPECT(outcome(IB_WR_RDMA_READ, IB_SEND_SIGNALED, NOTHING, 0) == IB_WC_GENERAL_ERR);
	EXPECT(wc.opcode == IB_WC_SEND && !wc.byte_len && !wc.wc_flags);
	return 0;
}

static int unsignaled(void)
{
	EXPECT(outcome(IB_WR_SEND, 0, SENT, 0) == IB_WC_GENERAL_ERR);
	return 0;
}

static int signal_all(void)
{
	EXPECT(outcome(IB_WR_SEND, 0, SENT, 0) == IB_WC_SUCCESS);
	return 0;
}

/* The request of ib_drain_sq(). The provider refuses it if it finds a destination there. */
static int drain(void)
{
	EXPECT(outcome(IB_WR_RDMA_WRITE, 0, NOTHING, 0) == IB_WC_GENERAL_ERR);
	return 0;
}

static int busy_pd(void)
{
	EXPECT(ib_dealloc_pd_user(pd, NULL) == -EBUSY);
	return 0;
}

static int fatal(void)
{
	EXPECT(outcome(IB_WR_SEND, IB_SEND_SIGNALED, LAST_SENT, 0) == IB_WC_WR_FLUSH_ERR);
	EXPECT(outcome(RECEIVE, 0, RECEIVED, ROOM) == IB_WC_SUCCESS);
	return 0;
}

static int handlers, running, overlaps;

static void on_completion(struct ib_cq *unused, void *context)
{
	overlaps += running++;
	if (++handlers < 3)
		ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
	running--;
}

static int one_handler(void)
{
	handlers = 0;
	overlaps = 0;
	EXPECT(!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP));
	EXPECT(handlers == 3 && !overlaps);
	return 0;
}

static DECLARE_COMPLETION(replied);
static DECLARE_COMPLETION(closed);
static struct iw_cm_event reply;

static int on_connection_event(struct iw_cm_id *id, struct iw_cm_event *event)
{
	if (event->event == IW_CM_EVENT_CONNECT_REPLY) {
		reply = *event;
		complete(&replied);
	} else if (event->event == IW_CM_EVENT_CLOSE) {
		complete(&closed);
	}
	return 0;
}

DEFINE_FREE(iw_cm_id, struct iw_cm_id *, if (!IS_ERR(_T)) iw_destroy_cm_id(_T))

static int connection(void)
{
	struct iw_cm_id *id __free(iw_cm_id) = iw_create_cm_id(device, on_connection_event, NULL);

	EXPECT(!IS_ERR(id));
	id->local_addr.ss_family = AF_INET;
	id->remote_addr.ss_family = AF_INET;
	EXPECT(!iw_cm_connect(id, &(struct iw_cm_conn_param){ .qpn = qp->qp_num }));
	EXPECT(wait_for_completion_timeout(&replied, 60 * HZ));
	EXPECT(!reply.status && !reply.private_data_len && !reply.private_data);
	EXPECT(!ib_destroy_qp(no_free_ptr(qp)));
	EXPECT(wait_for_completion_timeout(&closed, 60 * HZ));
	return 0;
}

static const struct test {
	const char *name;
	int (*run)(void);
	enum ib_qp_type type;
	unsigned int pd_flags;
	bool signal_all;
} tests[] = {
	{ "lengths", lengths, IB_QPT_RC },
	{ "long-write", long_write, IB_QPT_RC, IB_PD_UNSAFE_GLOBAL_RKEY },
	{ "datagrams", datagrams, IB_QPT_UD, IB_PD_UNSAFE_GLOBAL_RKEY },
	{ "opcodes", opcodes, IB_QPT_RC },
	{ "unsignaled", unsignaled, IB_QPT_RC },
	{ "signal-all", signal_all, IB_QPT_RC, .signal_all = true },
	{ "drain", drain, IB_QPT_UD },
	{ "one-handler", one_handler, IB_QPT_RC },
	{ "connection", connection, IB_QPT_RC },
	{ "busy-pd", busy_pd, IB_QPT_RC },
	{ "fatal", fatal, IB_QPT_RC },
};

static int with_qp(const struct test *test)
{
	struct ib_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = test->type,
		.sq_sig_type = test->signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
	};
	int error;

	qp = ib_create_qp(pd, &init);
	EXPECT(!IS_ERR(qp));
	error = test->run();
	if (qp)
		ib_destroy_qp(qp);
	return error;
}

static int run_test(const struct test *test)
{
	int error;

	EXPECT(device);
	pd = ib_alloc_pd(device, test->pd_flags);
	EXPECT(!IS_ERR(pd));
	cq = ib_create_cq(device, on_completion, NULL, NULL, &(struct ib_cq_init_attr){ .cqe = 1 });
	error = PTR_ERR_OR_ZERO(cq) ?: with_qp(test);
	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	ib_dealloc_pd(pd);
	return error;
}

static int run(const char *name, const struct kernel_param *parameter)
{
	for (int i = 0; i < ARRAY_SIZE(tests); i++) {
		if (sysfs_streq(name, tests[i].name))
			return run_test(&tests[i]);
	}
	return -EINVAL;
}
module_param_cb(run, &(const struct kernel_param_ops){ .set = run }, NULL, 0200);

static int add_device(struct ib_device *added)
{
	if (strcmp(dev_name(&added->dev), "faulty"))
		return -EOPNOTSUPP;
	device = added;
	return 0;
}

static void remove_device(struct ib_device *removed, void *unused)
{
	device = NULL;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Checks the completions and events of rdma_faulty");
MODULE_LICENSE("GPL");
