// SPDX-License-Identifier: GPL-2.0
/*
 * Samples every verb that a process can call, for `make bench`: calls [CASE]
 *
 * A case prints a line for each of its series, in the form that common.sh describes. Posting and
 * polling are missing, because libmthca does those without the kernel.
 */

#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

#include "../modules/ib_bench/markers.h"
#include "../selftests/src/verbs_kit.h"
#include "pages.h"

/* The report leaves out the first two samples of a series, and needs five more. */
#define ROUNDS		11
#define FEW_ROUNDS	7
#define GROUP_LID	0xc001

static struct adapter adapter;
static struct ibv_cq *cq;

#define SAMPLE(...) do {			\
	mark(MARK_BEGIN_WAITING);		\
	__VA_ARGS__;				\
	mark(MARK_END);				\
} while (0)

static void end_series(const char *row, const char *size)
{
	mark(MARK_END_SERIES);
	printf("series call.%s%s 1\n", row, size);
}

/* A series of a call that can be repeated. It may depend on `round`. */
#define SERIES(row, size, ...) do {			\
	for (int round = 0; round < ROUNDS; round++)	\
		SAMPLE(__VA_ARGS__);			\
	end_series(row, size);				\
} while (0)

/* A series for creating objects, and one for destroying them. */
#define LIFE(creation, create, destruction, destroy, size) do {	\
	typeof(create) objects[ROUNDS];				\
								\
	SERIES(creation, size, objects[round] = MUST(create));	\
	SERIES(destruction, size, EXPECT(destroy(objects[round]), 0)); \
} while (0)

static void device(void)
{
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	LIFE("open_device", ibv_open_device(adapter.context->device), "close_device",
	     ibv_close_device, "");
	SERIES("query_device", "", EXPECT(ibv_query_device(adapter.context, &adapter.limits), 0));
	SERIES("query_port", "", EXPECT(ibv_query_port(adapter.context, 1, &port), 0));
	SERIES("query_gid", "", EXPECT(ibv_query_gid(adapter.context, 1, 0, &gid), 0));
	SERIES("query_pkey", "", EXPECT(ibv_query_pkey(adapter.context, 1, 0, &pkey), 0));
	LIFE("alloc_pd", ibv_alloc_pd(adapter.context), "dealloc_pd", ibv_dealloc_pd, "");
}

static void regions_of(size_t bytes, const char *size)
{
	char *memory = map_pages(bytes, false);

	LIFE("reg_mr", ibv_reg_mr(adapter.pd, memory, bytes, ALL_ACCESS), "dereg_mr", ibv_dereg_mr, size);
}

static void regions(void)
{
	regions_of(PAGE, ".small");
	regions_of(1 << 20, ".large");
}

static void cqs_of(int entries, const char *size)
{
	struct ibv_cq *resized = new_cq(&adapter, entries);

	LIFE("create_cq", new_cq(&adapter, entries), "destroy_cq", ibv_destroy_cq, size);
	SERIES("resize_cq", size, EXPECT(ibv_resize_cq(resized, round % 2 ? entries : 2 * entries), 0));
}

static void cqs(void)
{
	cqs_of(15, ".small");
	cqs_of(8191, ".large");
}

static void srqs(void)
{
	struct ibv_srq *srq = new_srq(&adapter, 15, 1);
	struct ibv_srq_attr limit = { .srq_limit = 4 };

	LIFE("create_srq", new_srq(&adapter, 15, 1), "destroy_srq", ibv_destroy_srq, ".small");
	LIFE("create_srq", new_srq(&adapter, 4095, 4), "destroy_srq", ibv_destroy_srq, ".large");
	SERIES("modify_srq", "", EXPECT(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT), 0));
	SERIES("query_srq", "", EXPECT(ibv_query_srq(srq, &limit), 0));
}

static struct ibv_qp *qp_of_depth(int depth)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_RC, cq, NULL);

	init.cap.max_send_wr = init.cap.max_recv_wr = depth;
	return ibv_create_qp(adapter.pd, &init);
}

static void qps(void)
{
	static const struct {
		enum ibv_qp_state state;
		const char *name;
	} steps[] = {
		{ IBV_QPS_INIT, ".init" }, { IBV_QPS_RTR, ".rtr" }, { IBV_QPS_RTS, ".rts" },
		{ IBV_QPS_ERR, ".error" }, { IBV_QPS_RESET, ".reset" },
	};
	struct ibv_qp *all[ROUNDS];
	struct ibv_qp_attr path;

	LIFE("create_qp", qp_of_depth(4), "destroy_qp", ibv_destroy_qp, ".small");
	LIFE("create_qp", qp_of_depth(2048), "destroy_qp", ibv_destroy_qp, ".large");
	for (int i = 0; i < ROUNDS; i++)
		all[i] = MUST(qp_of_depth(4));
	path = path_to(1, address_of(all[0], 1));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		SERIES("modify_qp", steps[i].name, EXPECT(try_move(all[round], path, steps[i].state), 0));
		if (steps[i].state == IBV_QPS_RTS)
			SERIES("query_qp", "", query(all[round]));
	}
}

static void multicast(void)
{
	struct ibv_qp *qp = new_qp(&adapter, IBV_QPT_UD, cq, NULL);
	union ibv_gid groups[ROUNDS];

	for (int i = 0; i < ROUNDS; i++)
		groups[i] = (union ibv_gid){ .raw = { 0xff, 0x12, [15] = i } };
	SERIES("attach_mcast", "", EXPECT(ibv_attach_mcast(qp, &groups[round], GROUP_LID), 0));
	SERIES("detach_mcast", "", EXPECT(ibv_detach_mcast(qp, &groups[round], GROUP_LID), 0));
}

static int read_attribute(const char *path, const struct stat *status, int type,
			  struct FTW *place __attribute__((unused)))
{
	char text[4096];
	int file;

	if (type != FTW_F || !(status->st_mode & S_IRUSR))
		return 0;
	MUST((file = open(path, O_RDONLY)) >= 0);
	/* Some attributes have no value on an InfiniBand port, and a monitor passes over them. */
	MUST(read(file, text, sizeof(text)) >= 0 || errno == EINVAL || errno == EIO);
	return close(file);
}

static void scrape(void)
{
	char *folder = MUST(realpath(adapter.context->device->ibdev_path, NULL));

	for (int round = 0; round < FEW_ROUNDS; round++)
		SAMPLE(EXPECT(nftw(folder, read_attribute, 16, FTW_PHYS), 0));
	end_series("sysfs_scrape", "");
}

static struct rdma_cm_id *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	EXPECT(rdma_get_cm_event(channel, &event), 0);
	EXPECT(event->event, type);
	id = event->id;
	EXPECT(rdma_ack_cm_event(event), 0);
	return id;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_RC, NULL, NULL);

	EXPECT(rdma_create_qp(id, NULL, &init), 0);
}

/* Connects and disconnects, with both ends in this process. */
static void meet(struct rdma_cm_id *client, struct rdma_event_channel *listening)
{
	struct rdma_cm_id *server;

	add_qp(client);
	EXPECT(rdma_connect(client, NULL), 0);
	server = next_event(listening, RDMA_CM_EVENT_CONNECT_REQUEST);
	add_qp(server);
	EXPECT(rdma_accept(server, NULL), 0);
	next_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	next_event(listening, RDMA_CM_EVENT_ESTABLISHED);
	EXPECT(rdma_disconnect(client), 0);
	next_event(listening, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT(rdma_disconnect(server), 0);
	next_event(client->channel, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(server);
	rdma_destroy_ep(client);
}

/* The routes are resolved beforehand, since the samples run while the subnet manager is stopped. */
static void connection(void)
{
	struct sockaddr_in address = { AF_INET, htons(7471), { inet_addr(MUST(getenv("ADDRESS"))) }, {} };
	struct rdma_event_channel *listening = MUST(rdma_create_event_channel());
	struct rdma_cm_id *listener, *clients[ROUNDS];
	pid_t manager = atoi(MUST(getenv("SM")));

	EXPECT(rdma_create_id(listening, &listener, NULL, RDMA_PS_TCP), 0);
	EXPECT(rdma_bind_addr(listener, (struct sockaddr *)&address) || rdma_listen(listener, 1), 0);
	EXPECT(kill(manager, SIGCONT), 0);
	for (int i = 0; i < ROUNDS; i++) {
		EXPECT(rdma_create_id(MUST(rdma_create_event_channel()), &clients[i], NULL, RDMA_PS_TCP), 0);
		EXPECT(rdma_resolve_addr(clients[i], NULL, (struct sockaddr *)&address, PATIENCE_MS), 0);
		next_event(clients[i]->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		EXPECT(rdma_resolve_route(clients[i], PATIENCE_MS), 0);
		next_event(clients[i]->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	}
	EXPECT(kill(manager, SIGSTOP), 0);
	SERIES("rdma_cm", "", meet(clients[round], listening));
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct test_case cases[] = {
		{ "device", device }, { "regions", regions }, { "cqs", cqs }, { "srqs", srqs },
		{ "qps", qps }, { "multicast", multicast }, { "scrape", scrape },
		{ "connection", connection },
	};

	adapter = open_adapter();
	cq = new_cq(&adapter, 15);
	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
