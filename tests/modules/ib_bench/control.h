/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The verbs outside the data path. A round calls each of them once, and samples the chosen one.
 * No sample waits for the card, so this suits an adapter whose calls return at once: the eHCA.
 */

#include "fixture.h"

#define CONTROL_ROUNDS	9
#define GROUP_LID	0xc001

/* These two are guarded by bench_lock. */
static const char *chosen_verb;
static bool verb_exists;

static bool is_chosen(const char *verb)
{
	bool chosen = !strcmp(verb, chosen_verb);

	verb_exists |= chosen;
	return chosen;
}

/* Each of these yields 0 or an error. */
#define VERB(name, work)		SAMPLE_IF(is_chosen(name), work)
#define CREATE(name, object, work)	VERB(name, PTR_ERR_OR_ZERO(object = (work)))
#define DESTROY(name, work)		VERB(name, (work, 0))

static int port_verbs(void)
{
	struct ib_port_modify no_change = {};
	struct ib_port_attr port;
	u16 pkey;

	return VERB("query_port", ib_query_port(device, PORT, &port)) ?:
	       VERB("query_pkey", ib_query_pkey(device, PORT, 0, &pkey)) ?:
	       VERB("modify_port", ib_modify_port(device, PORT, 0, &no_change));
}

static int pd_verbs(void)
{
	struct ib_pd *new;

	return CREATE("alloc_pd", new, ib_alloc_pd(device, 0)) ?:
	       DESTROY("dealloc_pd", ib_dealloc_pd(new));
}

static int ah_verbs(struct rdma_ah_attr *address)
{
	struct rdma_ah_attr answer;
	struct ib_ah *ah;
	int error = CREATE("create_ah", ah, rdma_create_ah(pd, address, RDMA_CREATE_AH_SLEEPABLE));

	if (error)
		return error;
	error = VERB("query_ah", rdma_query_ah(ah, &answer));
	return DESTROY("destroy_ah", rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE)) ?: error;
}

static int cq_verbs(void)
{
	struct ib_cq_init_attr init = { .cqe = DEPTH };
	struct ib_cq *cq;
	int error = CREATE("create_cq", cq, ib_create_cq(device, NULL, NULL, NULL, &init));

	if (error)
		return error;
	error = VERB("req_notify_cq", ib_req_notify_cq(cq, IB_CQ_NEXT_COMP));
	return DESTROY("destroy_cq", ib_destroy_cq(cq)) ?: error;
}

static int srq_verbs(void)
{
	struct ib_srq_init_attr init = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ib_srq_attr limit = { .srq_limit = 4 };
	struct ib_srq *srq;
	int error = CREATE("create_srq", srq, ib_create_srq(pd, &init));

	if (error)
		return error;
	error = VERB("modify_srq", ib_modify_srq(srq, &limit, IB_SRQ_LIMIT)) ?:
		VERB("query_srq", ib_query_srq(srq, &limit));
	return DESTROY("destroy_srq", ib_destroy_srq(srq)) ?: error;
}

static int qp_verbs(const struct rdma_ah_attr *address)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;
	struct ib_qp *qp;
	int error = CREATE("create_qp", qp, create_qp(plain, NULL));

	if (error)
		return error;
	error = VERB("modify_qp.init", move_qp(qp, address, IB_QPS_INIT)) ?:
		VERB("modify_qp.rtr", move_qp(qp, address, IB_QPS_RTR)) ?:
		VERB("modify_qp.rts", move_qp(qp, address, IB_QPS_RTS)) ?:
		VERB("query_qp", ib_query_qp(qp, &attr, IB_QP_STATE, &init)) ?:
		VERB("modify_qp.error", move_qp(qp, address, IB_QPS_ERR)) ?:
		VERB("modify_qp.reset", move_qp(qp, address, IB_QPS_RESET));
	return DESTROY("destroy_qp", ib_destroy_qp(qp)) ?: error;
}

static int multicast_verbs(void)
{
	static const struct shape datagrams = { .type = IB_QPT_UD, .segments = 1 };
	union ib_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct ib_qp *qp = create_qp(&datagrams, NULL);
	int error;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	error = move_qp(qp, &(struct rdma_ah_attr){}, IB_QPS_INIT) ?:
		VERB("attach_mcast", ib_attach_mcast(qp, &group, GROUP_LID)) ?:
		VERB("detach_mcast", ib_detach_mcast(qp, &group, GROUP_LID));
	ib_destroy_qp(qp);
	return error;
}

static int control_round(void)
{
	struct rdma_ah_attr address;

	return own_address(&address) ?: port_verbs() ?: pd_verbs() ?: ah_verbs(&address) ?:
	       cq_verbs() ?: srq_verbs() ?: qp_verbs(&address) ?: multicast_verbs();
}

/* The verb "all" is a single sample of a whole round. */
static int control_series(const char *verb)
{
	int error = 0;

	chosen_verb = verb;
	verb_exists = false;
	if (is_chosen("all"))
		error = SAMPLE_IF(true, control_round());
	else
		for (int i = 0; i < CONTROL_ROUNDS && !error; i++)
			error = control_round() ?: verb_exists ? 0 : -EINVAL;
	mark(MARK_END_SERIES);
	return error;
}
