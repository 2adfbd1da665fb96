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
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../modules/ib_bench/markers.h"

#define PAGE			4096
#define ROUNDS			24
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
		asm volatile("mov %0, %%ecx; 1: dec %%ecx; jnz 1b" : : "i"(CALIBRATION_LOOPS) : "ecx", "cc");
		mark(MARK_END);
	}
	mark(MARK_END_SERIES);
}

static char *map_pages(size_t size, bool huge)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (huge ? MAP_HUGETLB | MAP_POPULATE : 0);
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);

	must(memory != MAP_FAILED);
	if (huge)
		return memory;
	/* Even pages first, so that neighbours are apart in physical memory on every boot. */
	must(!madvise(memory, size, MADV_NOHUGEPAGE));
	for (size_t first = 0; first <= PAGE; first += PAGE)
		for (size_t offset = first; offset < size; offset += 2 * PAGE)
			memory[offset] = 1;
	return memory;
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
		"| datagrams NAMESPACE ADDRESS | populate qp|cq|mr COUNT... | reregister");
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
	else if (COMMAND("populate", 2))
		populate(argv[2], argv + 3);
	else if (COMMAND("reregister", 0))
		reregister();
	else
		usage();
	return 0;
}
