// SPDX-License-Identifier: GPL-2.0
/*
 * The work of `make bench` that starts in user space. See usage() for the commands.
 */

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <infiniband/verbs.h>
#include <linux/aio_abi.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../modules/ib_bench/markers.h"
#include "pages.h"

#define MIB			(1 << 20)
#define ROUNDS			24
#define SLOW_ROUNDS		9
#define DEEPEST			32
#define OBJECTS_PER_CONTEXT	15100
#define CALIBRATION_LOOPS	1000

/* Ends the program, with errno's text, unless the expression is true. */
#define must(expression) ({			\
	__auto_type value = (expression);	\
						\
	if (!value)				\
		err(1, "%s", #expression);	\
	value;					\
})

static struct ibv_pd *open_pd(void)
{
	struct ibv_device **devices = must(ibv_get_device_list(NULL));
	struct ibv_device *first = must(devices[0]);
	struct ibv_context *context = must(ibv_open_device(first));

	ibv_free_device_list(devices);
	return must(ibv_alloc_pd(context));
}

/* Runs a known number of instructions: two for each loop, and two more. */
static void calibrate(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		mark(MARK_BEGIN);
#ifdef __aarch64__
		asm volatile("mov w9, %0; 1: subs w9, w9, 1; b.ne 1b" : : "i"(CALIBRATION_LOOPS) : "x9", "cc");
#else
		asm volatile("mov %0, %%ecx; 1: dec %%ecx; jnz 1b" : : "i"(CALIBRATION_LOOPS) : "ecx", "cc");
#endif
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
}

static void register_memory(size_t size, bool huge)
{
	struct ibv_pd *pd = open_pd();
	char *memory = map_pages(size, huge);

	for (int round = 0; round < (size > PAGE ? ROUNDS / 2 : ROUNDS); round++) {
		struct ibv_mr *mr;

		mark(MARK_BEGIN_WAITING);
		mr = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
		mark(MARK_END);
		must(mr && !ibv_dereg_mr(mr));
	}
	mark(MARK_END_SERIES);
}

/* Sends datagrams from this network namespace to @address in another, one at a time. */
static void send_datagrams(const char *namespace, const char *address)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(9) };
	struct timeval patience = { .tv_sec = 30 };
	int sender = socket(AF_INET, SOCK_DGRAM, 0), receiver;
	char data[1024] = {};

	must(inet_aton(address, &to.sin_addr));
	must(!connect(sender, (struct sockaddr *)&to, sizeof(to)));
	must(!setns(open(namespace, O_RDONLY), CLONE_NEWNET));
	receiver = socket(AF_INET, SOCK_DGRAM, 0);
	must(!bind(receiver, (struct sockaddr *)&to, sizeof(to)));
	must(!setsockopt(receiver, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));

	for (int round = 0; round < 4 * ROUNDS; round++) {
		mark(MARK_BEGIN_WAITING);
		must(send(sender, data, sizeof(data), 0) == sizeof(data));
		must(recv(receiver, data, sizeof(data), 0) == sizeof(data));
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
}

/* The same for a TCP stream, of which a sample is one MiB. */
static void send_stream(const char *namespace, const char *address)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	int sender = socket(AF_INET, SOCK_STREAM, 0), listener, receiver;
	socklen_t length = sizeof(to);
	char *data = map_pages(MIB, false);

	must(inet_aton(address, &to.sin_addr));
	must(!setns(open(namespace, O_RDONLY), CLONE_NEWNET));
	listener = socket(AF_INET, SOCK_STREAM, 0);
	must(!bind(listener, (struct sockaddr *)&to, length) && !listen(listener, 1));
	must(!getsockname(listener, (struct sockaddr *)&to, &length));
	must(!connect(sender, (struct sockaddr *)&to, length));
	must((receiver = accept(listener, NULL, NULL)) >= 0);

	for (int round = 0; round < SLOW_ROUNDS; round++) {
		mark(MARK_BEGIN_WAITING);
		for (ssize_t sent = 0, received = 0, count; received < MIB; received += count) {
			if (sent < MIB && (count = send(sender, data, MIB - sent, MSG_DONTWAIT)) > 0)
				sent += count;
			must((count = recv(receiver, data, sent - received, MSG_WAITALL)) > 0);
		}
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
}

/* A sample is @depth direct reads that are submitted together, and none of which can be merged. */
static void read_disk(const char *path, size_t size, int depth)
{
	struct iocb reads[DEEPEST], *list[DEEPEST];
	struct io_event events[DEEPEST];
	char *data = map_pages(size * depth, false);
	int file = open(path, O_RDONLY | O_DIRECT);
	aio_context_t context = 0;

	must(file >= 0 && depth <= DEEPEST && !syscall(SYS_io_setup, depth, &context));
	for (int i = 0; i < depth; i++) {
		reads[i] = (struct iocb){
			.aio_fildes = file, .aio_buf = (uintptr_t)(data + i * size),
			.aio_nbytes = size, .aio_offset = 2 * i * size,
		};
		list[i] = &reads[i];
	}
	for (int round = 0; round < (depth > 1 ? SLOW_ROUNDS : ROUNDS); round++) {
		mark(MARK_BEGIN_WAITING);
		must(syscall(SYS_io_submit, context, depth, list) == depth);
		must(syscall(SYS_io_getevents, context, depth, depth, events, NULL) == depth);
		mark(MARK_END);
		for (int i = 0; i < depth; i++)
			must(events[i].res == (ssize_t)size);
	}
	mark(MARK_END_SERIES);
	printf("%d\n", depth * (depth > 1 ? SLOW_ROUNDS : ROUNDS));
}

static void create_object(const char *kind, struct ibv_pd *pd, struct ibv_cq *cq)
{
	static char memory[PAGE] __attribute__((aligned(PAGE)));
	struct ibv_qp_init_attr qp = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	if (!strcmp(kind, "qp"))
		must(ibv_create_qp(pd, &qp));
	else if (!strcmp(kind, "cq"))
		must(ibv_create_cq(pd->context, 1, NULL, NULL, 0));
	else
		must(ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE));
}

/* Creates ever more objects, and samples the last few before each of the @levels. */
static void populate(const char *kind, char **levels)
{
	struct ibv_pd *pd = NULL;
	struct ibv_cq *cq = NULL;

	for (int count = 0; *levels; levels++) {
		for (int level = atoi(*levels); count < level; count++) {
			if (count % OBJECTS_PER_CONTEXT == 0) {
				pd = open_pd();
				cq = must(ibv_create_cq(pd->context, 1, NULL, NULL, 0));
			}
			if (count == level - 2 * ROUNDS)
				mark(MARK_INSTRUMENT);
			if (count >= level - ROUNDS)
				mark(MARK_BEGIN_WAITING);
			create_object(kind, pd, cq);
			mark(MARK_END);
		}
		mark(MARK_END_SERIES);
		mark(MARK_RUN_FREE);
	}
}

static void exchange_smp(int port, int agent, void *message, int method)
{
	struct umad_smp *smp = umad_get_mad(message);
	int length = sizeof(*smp);

	smp->method = method;
	smp->status = 0;
	smp->hop_ptr = 0;
	umad_set_addr(message, 0xffff, 0, 0, 0);
	must(!umad_send(port, agent, message, length, 30000, 0));
	must(umad_recv(port, message, &length, -1) == agent && !umad_status(message));
	must(!(ntohs(smp->status) & ~UMAD_SMP_DIRECTION));
}

/* From the first port, asks the port at @lid for its PortInfo or its PortCounters. */
static void query(bool subnet, int lid)
{
	enum { PORT_COUNTERS = 0x12, PORT_SELECT = 1 };
	int class = subnet ? UMAD_CLASS_SUBN_LID_ROUTED : UMAD_CLASS_PERF_MGMT;
	int port = umad_open_port(NULL, 1), agent = umad_register(port, class, 1, 0, NULL);
	void *message = must(umad_alloc(1, umad_size() + sizeof(struct umad_smp)));
	/* Both classes have their attribute at the same offset. */
	struct umad_smp *mad = umad_get_mad(message);

	for (int round = 0; round < ROUNDS; round++) {
		int length = sizeof(*mad);

		*mad = (struct umad_smp){
			.base_version = 1, .mgmt_class = class, .class_version = 1,
			.method = UMAD_METHOD_GET, .tid = htobe64(round + 1),
			.attr_id = htons(subnet ? UMAD_SM_ATTR_PORT_INFO : PORT_COUNTERS),
			.data[PORT_SELECT] = 2,
		};
		umad_set_addr(message, lid, !subnet, 0, subnet ? 0 : UMAD_QKEY);
		mark(MARK_BEGIN_WAITING);
		must(!umad_send(port, agent, message, length, 30000, 0));
		must(umad_recv(port, message, &length, -1) == agent);
		mark(MARK_END);
		must(!umad_status(message) && !mad->status);
	}
	mark(MARK_END_SERIES);
}

/*
 * Sets ClientReregister on the first port. Getting ready costs commands too, so
 * it prints a line once it is, and waits for one in return.
 */
static void reregister(void)
{
	int port = umad_open_port(NULL, 1);
	int agent = umad_register(port, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, NULL);
	void *message = must(umad_alloc(1, umad_size() + sizeof(struct umad_smp)));
	struct umad_smp *smp = umad_get_mad(message);

	*smp = (struct umad_smp){
		.base_version = 1, .mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE, .class_version = 1,
		.attr_id = htons(UMAD_SM_ATTR_PORT_INFO), .attr_mod = htonl(1),
		.dr_slid = 0xffff, .dr_dlid = 0xffff,
	};
	exchange_smp(port, agent, message, UMAD_METHOD_GET);
	smp->data[32] &= 0xf0;	/* PortState: no change */
	smp->data[33] &= 0x0f;	/* PortPhysicalState: no change */
	smp->data[51] |= 0x80;	/* ClientReregister */
	must(puts("ready") >= 0 && !fflush(stdout) && getchar() == '\n');
	exchange_smp(port, agent, message, UMAD_METHOD_SET);
}

static void usage(void)
{
	errx(2, "usage: workload instrument | run-free | calibrate | small-pages BYTES | huge-pages BYTES\n"
		"| datagrams NAMESPACE ADDRESS | stream NAMESPACE ADDRESS | query subnet|performance LID\n"
		"| read FILE BYTES DEPTH | populate qp|cq|mr COUNT... | reregister");
}

int main(int argc, char **argv)
{
#define COMMAND(name, arguments) (argc >= 2 + (arguments) && !strcmp(argv[1], name))
	if (COMMAND("instrument", 0))
		mark(MARK_INSTRUMENT);
	else if (COMMAND("run-free", 0))
		mark(MARK_RUN_FREE);
	else if (COMMAND("calibrate", 0))
		calibrate();
	else if (COMMAND("small-pages", 1))
		register_memory(atol(argv[2]), false);
	else if (COMMAND("huge-pages", 1))
		register_memory(atol(argv[2]), true);
	else if (COMMAND("datagrams", 2))
		send_datagrams(argv[2], argv[3]);
	else if (COMMAND("stream", 2))
		send_stream(argv[2], argv[3]);
	else if (COMMAND("query", 2))
		query(!strcmp(argv[2], "subnet"), strtol(argv[3], NULL, 0));
	else if (COMMAND("read", 3))
		read_disk(argv[2], atol(argv[3]), atoi(argv[4]));
	else if (COMMAND("populate", 2))
		populate(argv[2], argv + 3);
	else if (COMMAND("reregister", 0))
		reregister();
	else
		usage();
	return 0;
}
