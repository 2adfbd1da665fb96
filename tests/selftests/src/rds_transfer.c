// SPDX-License-Identifier: GPL-2.0
/*
 * RDS with its RDMA and atomic operations. LOCAL and PEER are IPv4 addresses.
 *
 *   rds_transfer serve LOCAL                  reads and writes the buffers that it is offered
 *   rds_transfer offer LOCAL PEER BYTES COUNT has them copied by the peer, and times close()
 *   rds_transfer ping LOCAL PEER
 *   rds_transfer atomic LOCAL PEER KIND       prints the status of one, and pings after close()
 *   rds_transfer open-atomic LOCAL PEER KIND  the same, but with its socket still open
 */

#include <arpa/inet.h>
#include <linux/rds.h>
#include <sys/random.h>
#include <time.h>

#include "verbs_kit.h"

#define PORT 4026
#define NOBODY 65534
#define MOST_BYTES (1 << 20)
/* A buffer starts this far into a page, so that the longest takes 257 pages. */
#define SKEW 24

struct request {
	uint64_t bytes, flags;
};

/* Room for any one of the control messages. */
union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(struct rds_atomic_args))];
};

static struct sockaddr_in endpoint(const char *address, int port)
{
	struct sockaddr_in result = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (inet_pton(AF_INET, address, &result.sin_addr) != 1)
		errx(2, "%s is no IPv4 address", address);
	return result;
}

static int bound_socket(const char *address, int port)
{
	struct sockaddr_in local = endpoint(address, port);
	struct timeval patience = { .tv_sec = PATIENCE_MS / 1000 };
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	MUST(fd >= 0);
	/* poll() would also return for news of congestion. A server waits for ever. */
	if (!port)
		MUST(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	MUST(!bind(fd, (struct sockaddr *)&local, sizeof(local)));
	return fd;
}

static char *new_buffer(void)
{
	return (char *)MUST(valloc(SKEW + MOST_BYTES)) + SKEW;
}

/* Sends a request with one control message. Returns whether RDS has taken it. */
static bool send_with(int fd, struct sockaddr_in to, struct request request, int type,
		      const void *arguments, size_t size)
{
	union control control = { .header = { CMSG_LEN(size), SOL_RDS, type } };
	struct iovec data = { &request, sizeof(request) };
	struct msghdr message = { &to, sizeof(to), &data, 1, &control, CMSG_SPACE(size), 0 };

	memcpy(CMSG_DATA(&control.header), arguments, size);
	return sendmsg(fd, &message, 0) == sizeof(request);
}

/* Receives a message, and copies its control message, which must be of this type. */
static struct request receive_with(int fd, struct sockaddr_in *from, int type, void *result, size_t size)
{
	struct request request = {};
	struct iovec data = { &request, sizeof(request) };
	union control control = {};
	struct msghdr message = { from, sizeof(*from), &data, 1, &control, sizeof(control), 0 };

	MUST(recvmsg(fd, &message, 0) >= 0);
	EXPECT(control.header.cmsg_type, type);
	memcpy(result, CMSG_DATA(&control.header), size);
	return request;
}

static void await_reply(int fd)
{
	if (recv(fd, &(struct request){}, sizeof(struct request), 0) < 0)
		err(1, "no reply within %d s", PATIENCE_MS / 1000);
}

/* The peer's kernel answers a message to port 0. */
static void ping(const char *local, const char *peer)
{
	struct sockaddr_in to = endpoint(peer, 0);
	int fd = bound_socket(local, 0);

	MUST(!sendto(fd, "", 0, 0, (struct sockaddr *)&to, sizeof(to)));
	await_reply(fd);
	close(fd);
}

static void serve(const char *local)
{
	struct rds_iovec own = { .addr = (uintptr_t)new_buffer() };
	int fd = bound_socket(local, PORT);

	puts("serving");
	fflush(stdout);
	for (;;) {
		struct rds_rdma_args rdma = { .local_vec_addr = (uintptr_t)&own, .nr_local = 1 };
		struct sockaddr_in from;
		struct request request =
			receive_with(fd, &from, RDS_CMSG_RDMA_DEST, &rdma.cookie, sizeof(rdma.cookie));

		MUST(request.bytes <= MOST_BYTES);
		rdma.remote_vec.bytes = own.bytes = request.bytes;
		rdma.flags = request.flags | RDS_RDMA_FENCE;
		MUST(send_with(fd, from, request, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)));
	}
}

/* Returns once the peer has read or written the buffer. */
static void lend(int fd, const char *peer, char *buffer, struct request request)
{
	struct rds_get_mr_args region = {
		.vec = { (uintptr_t)buffer, request.bytes },
		.flags = RDS_RDMA_READWRITE | RDS_RDMA_USE_ONCE,
	};

	if (!send_with(fd, endpoint(peer, PORT), request, RDS_CMSG_RDMA_MAP, &region, sizeof(region)))
		err(1, "cannot export a buffer");
	await_reply(fd);
}

static long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void offer(const char *local, const char *peer, size_t bytes, int count)
{
	char *original = new_buffer(), *copy = new_buffer();
	int fd = bound_socket(local, 0);
	long start;

	MUST(bytes <= MOST_BYTES);
	/* RDS registers memory only on a connection that is up. */
	ping(local, peer);
	while (count--) {
		EXPECT(getrandom(original, bytes, 0), bytes);
		lend(fd, peer, original, (struct request){ bytes, 0 });
		lend(fd, peer, copy, (struct request){ bytes, RDS_RDMA_READWRITE });
		EXPECT(memcmp(original, copy, bytes), 0);
	}
	start = milliseconds();
	close(fd);
	printf("%ld\n", milliseconds() - start);
}

/* RDS exports no memory for atomics, so even one that reaches the peer fails there. */
static void atomic(const char *local, const char *peer, const char *kind, bool closes)
{
	static uint64_t fetched;
	struct rds_atomic_args operation = { .cookie = 0x7e57, .local_addr = (uintptr_t)&fetched,
					     .flags = RDS_RDMA_NOTIFY_ME };
	struct rds_rdma_notify outcome;
	int fd, type;

	if (!strcmp(kind, "add")) {
		type = RDS_CMSG_ATOMIC_FADD;
	} else if (!strcmp(kind, "swap")) {
		type = RDS_CMSG_ATOMIC_CSWP;
	} else if (!strcmp(kind, "masked-add")) {
		type = RDS_CMSG_MASKED_ATOMIC_FADD;
		operation.m_fadd.nocarry_mask = 1 << 7;
	} else if (!strcmp(kind, "masked-swap")) {
		type = RDS_CMSG_MASKED_ATOMIC_CSWP;
		operation.m_cswp.swap_mask = 0xff;
	} else {
		errx(2, "no such kind of atomic: %s", kind);
	}
	MUST(!setuid(NOBODY));
	ping(local, peer);
	fd = bound_socket(local, 0);
	MUST(send_with(fd, endpoint(peer, PORT + 1), (struct request){}, type, &operation, sizeof(operation)));
	receive_with(fd, &(struct sockaddr_in){}, RDS_CMSG_RDMA_STATUS, &outcome, sizeof(outcome));
	if (closes)
		close(fd);
	ping(local, peer);
	puts(outcome.status == RDS_RDMA_REMOTE_ERROR ? "remote error" :
	     outcome.status == RDS_RDMA_OTHER_ERROR  ? "other error" : "unexpected status");
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "serve"))
		serve(argv[2]);
	else if (argc == 6 && !strcmp(argv[1], "offer"))
		offer(argv[2], argv[3], atol(argv[4]), atoi(argv[5]));
	else if (argc == 4 && !strcmp(argv[1], "ping"))
		ping(argv[2], argv[3]);
	else if (argc == 5 && !strcmp(argv[1], "atomic"))
		atomic(argv[2], argv[3], argv[4], true);
	else if (argc == 5 && !strcmp(argv[1], "open-atomic"))
		atomic(argv[2], argv[3], argv[4], false);
	else
		errx(2, "usage: rds_transfer serve|offer|ping|atomic|open-atomic LOCAL [PEER [ARG...]]");
	return 0;
}
