// SPDX-License-Identifier: GPL-2.0
/*
 * Moves seeded data between two processes and compares every byte of memory.
 *
 *	verbs_data MODE SEED ROUNDS listen|SERVER_ADDRESS
 *
 * Both ends derive the same contents and the same batch of requests from the
 * seed. Each plays the batch in software too, and afterwards its whole region
 * must equal that copy: a stray byte outside a segment fails as a wrong one does.
 * The ends swap roles every round.
 */

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "verbs_kit.h"

#define TCP_PORT 18600
#define BATCH 8
#define MAX_SEGMENTS 5
#define MAX_GAP 700
#define MAX_LENGTH 20000
#define MAX_INLINE 64
#define MTU 1024
#define SLOT_SIZE (MAX_LENGTH + (MAX_SEGMENTS + 2) * MAX_GAP)
#define REGION_SIZE (BATCH * SLOT_SIZE)

enum operation { SEND, WRITE, READ, ATOMIC };

static const struct mode {
	const char *name;
	enum ibv_qp_type type;
	enum operation operation;
	bool shared_receives;
} modes[] = {
	{ "rc", IBV_QPT_RC, SEND, false },     { "uc", IBV_QPT_UC, SEND, false },
	{ "ud", IBV_QPT_UD, SEND, false },     { "srq", IBV_QPT_RC, SEND, true },
	{ "write", IBV_QPT_RC, WRITE, false }, { "uc-write", IBV_QPT_UC, WRITE, false },
	{ "read", IBV_QPT_RC, READ, false },   { "atomic", IBV_QPT_RC, ATOMIC, false },
}, *mode;

/* Segments, with offsets into a region in place of addresses. */
struct layout {
	struct ibv_sge segments[MAX_SEGMENTS];
	int count;
};

struct message {
	struct layout requester, responder;
	uint32_t length, immediate;
	uint64_t compare_or_add, swap;
	bool has_immediate, is_inline, is_signalled, is_global, is_swap;
};

struct greeting {
	struct address address;
	uint64_t base;
	uint32_t rkey;
};

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *region;
static struct ibv_ah *handles[2];
static struct greeting self, peer;
static int connection;

static uint64_t random_state;
/* What the requester's and the responder's regions should hold. */
static uint8_t at_requester[REGION_SIZE], at_responder[REGION_SIZE];

/* SplitMix64 */
static uint64_t random64(void)
{
	uint64_t value = random_state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static uint32_t below(uint32_t limit)
{
	return random64() % limit;
}

static void fill(uint8_t *memory)
{
	_Static_assert(REGION_SIZE % sizeof(uint64_t) == 0, "whole words");
	for (size_t at = 0; at < REGION_SIZE; at += sizeof(uint64_t))
		memcpy(memory + at, &(uint64_t){ random64() }, sizeof(uint64_t));
}

static uint32_t random_length(void)
{
	uint32_t limit = mode->type == IBV_QPT_UD ? MTU : MAX_LENGTH;
	uint32_t near_mtu = MTU * (1 + below(4)) + below(3) - 1;

	switch (below(8)) {
	case 0:
		return 0;
	case 1 ... 2:
		return 1 + below(MAX_INLINE);
	case 3:
		return near_mtu < limit ? near_mtu : limit;
	default:
		return 1 + below(limit);
	}
}

/* No segment is empty: to an InfiniHost a length of zero means 2 GiB. */
static struct layout scatter(int slot, uint32_t length, int most)
{
	uint64_t at = slot * SLOT_SIZE;
	int wanted = 1 + below(most);
	struct layout layout = {};

	while (length) {
		uint32_t size = layout.count + 1 == wanted ? length : 1 + below(length);

		at += below(MAX_GAP);
		layout.segments[layout.count++] = (struct ibv_sge){ .addr = at, .length = size };
		at += size;
		length -= size;
	}
	return layout;
}

static uint32_t header_size(void)
{
	return mode->type == IBV_QPT_UD ? GRH_SIZE : 0;
}

static void gather(uint8_t *to, const uint8_t *memory, const struct layout *layout)
{
	for (int i = 0; i < layout->count; i++)
		to = mempcpy(to, memory + layout->segments[i].addr, layout->segments[i].length);
}

/* Overwrites `length` bytes of what a layout describes, from `skip` on. */
static void deposit(uint8_t *memory, const struct layout *layout, uint32_t skip, const void *from,
		    uint32_t length)
{
	static uint8_t flat[SLOT_SIZE];
	const uint8_t *next = flat;

	gather(flat, memory, layout);
	memcpy(flat + skip, from, length);
	for (int i = 0; i < layout->count; next += layout->segments[i++].length)
		memcpy(memory + layout->segments[i].addr, next, layout->segments[i].length);
}

static struct message random_message(int slot)
{
	struct message message = { .length = mode->operation == ATOMIC ? 8 : random_length() };
	bool carries_data = mode->operation == SEND || mode->operation == WRITE;
	uint32_t room = message.length;

	message.immediate = random64();
	message.has_immediate = carries_data && below(2);
	message.is_inline = carries_data && message.length <= MAX_INLINE && below(2);
	message.is_signalled = below(3) || slot == BATCH - 1;
	message.is_global = below(2);
	/* The responder needs a completion to know that an unacknowledged batch is over. */
	if (mode->type == IBV_QPT_UC && slot == BATCH - 1)
		message.has_immediate = true;

	if (mode->operation == SEND)
		room += header_size() + 1 + below(MAX_GAP);
	message.requester =
		scatter(slot, message.length, mode->operation == ATOMIC ? 1 : MAX_SEGMENTS);
	message.responder = scatter(slot, room, mode->operation == SEND ? MAX_SEGMENTS : 1);
	return message;
}

static void play_atomic(struct message *message)
{
	uint64_t old, new;

	/* The region starts one byte past a page boundary; the target must be aligned. */
	message->responder.segments[0].addr |= 7;
	gather((uint8_t *)&old, at_responder, &message->responder);
	message->is_swap = below(2);
	message->swap = random64();
	message->compare_or_add = message->is_swap && below(2) ? old : random64();
	if (message->is_swap)
		new = old == message->compare_or_add ? message->swap : old;
	else
		new = old + message->compare_or_add;
	deposit(at_responder, &message->responder, 0, &new, sizeof(new));
	deposit(at_requester, &message->requester, 0, &old, sizeof(old));
}

/* Does to the two copies what the adapters must do to the regions. */
static void play(struct message *message)
{
	static uint8_t payload[SLOT_SIZE];

	if (mode->operation == ATOMIC) {
		play_atomic(message);
	} else if (mode->operation == READ) {
		gather(payload, at_responder, &message->responder);
		deposit(at_requester, &message->requester, 0, payload, message->length);
	} else {
		gather(payload, at_requester, &message->requester);
		deposit(at_responder, &message->responder, header_size(), payload, message->length);
	}
}

static struct layout in_region(struct layout layout)
{
	for (int i = 0; i < layout.count; i++) {
		layout.segments[i].addr += self.base;
		layout.segments[i].lkey = region->lkey;
	}
	return layout;
}

static void exchange(const void *out, void *in, ssize_t size)
{
	EXPECT(send(connection, out, size, MSG_NOSIGNAL), size);
	wait_readable(connection, "word from the other end");
	if (recv(connection, in, size, MSG_WAITALL) != size)
		errx(1, "the other end has gone");
}

static void meet(void)
{
	exchange("", &(char){ 0 }, 1);
}

static struct ibv_send_wr work_request(const struct message *message)
{
	uint64_t remote = peer.base + message->responder.segments[0].addr;
	struct ibv_send_wr request = {
		.imm_data = message->immediate,
		.send_flags = (message->is_inline ? IBV_SEND_INLINE : 0) |
			      (message->is_signalled ? IBV_SEND_SIGNALED : 0),
		.wr.rdma = { .remote_addr = remote, .rkey = peer.rkey },
	};

	switch (mode->operation) {
	case SEND:
		request.opcode = message->has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
		request.wr.ud.ah = handles[message->is_global];
		request.wr.ud.remote_qpn = peer.address.qpn;
		request.wr.ud.remote_qkey = QKEY;
		break;
	case WRITE:
		request.opcode = message->has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM :
							  IBV_WR_RDMA_WRITE;
		break;
	case READ:
		request.opcode = IBV_WR_RDMA_READ;
		break;
	case ATOMIC:
		request.opcode = message->is_swap ? IBV_WR_ATOMIC_CMP_AND_SWP :
						    IBV_WR_ATOMIC_FETCH_AND_ADD;
		request.wr.atomic.compare_add = message->compare_or_add;
		request.wr.atomic.swap = message->swap;
		request.wr.atomic.rkey = peer.rkey;
		break;
	}
	return request;
}

static enum ibv_wc_opcode completion_opcode(const struct message *message)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[SEND] = IBV_WC_SEND,
		[WRITE] = IBV_WC_RDMA_WRITE,
		[READ] = IBV_WC_RDMA_READ,
		[ATOMIC] = IBV_WC_FETCH_ADD,
	};

	return message->is_swap ? IBV_WC_COMP_SWAP : opcodes[mode->operation];
}

static void request_batch(const struct message *batch)
{
	struct ibv_send_wr requests[BATCH], *bad;
	struct layout layouts[BATCH];

	for (int i = 0; i < BATCH; i++) {
		layouts[i] = in_region(batch[i].requester);
		requests[i] = work_request(&batch[i]);
		requests[i].wr_id = i;
		requests[i].sg_list = layouts[i].segments;
		requests[i].num_sge = layouts[i].count;
		requests[i].next = i + 1 < BATCH ? &requests[i + 1] : NULL;
	}
	meet();
	EXPECT(ibv_post_send(qp, requests, &bad), 0);
	for (int i = 0; i < BATCH; i++)
		if (batch[i].is_signalled)
			EXPECT(expect_completion(cq, i, IBV_WC_SUCCESS).opcode,
			       completion_opcode(&batch[i]));
	meet();
}

static bool takes_receive(const struct message *message)
{
	return mode->operation == SEND || message->has_immediate;
}

static void check_datagram(const struct message *message, const struct ibv_wc *wc)
{
	static union {
		struct ibv_grh grh;
		uint8_t bytes[SLOT_SIZE];
	} received;

	EXPECT(wc->src_qp, peer.address.qpn);
	EXPECT(wc->slid, peer.address.lid);
	EXPECT(!!(wc->wc_flags & IBV_WC_GRH), message->is_global);
	gather(received.bytes, region->addr, &message->responder);
	if (message->is_global) {
		EXPECT(memcmp(&received.grh.sgid, &peer.address.gid, sizeof(union ibv_gid)), 0);
		EXPECT(memcmp(&received.grh.dgid, &self.address.gid, sizeof(union ibv_gid)), 0);
	}
	/* The rest of the header, or all of it without a GRH, is the adapter's to choose. */
	deposit(at_responder, &message->responder, 0, received.bytes, GRH_SIZE);
}

static void respond_to_batch(const struct message *batch)
{
	for (int i = 0; i < BATCH; i++) {
		struct layout layout = in_region(batch[i].responder);
		struct ibv_recv_wr *bad, request = {
			.wr_id = i,
			.sg_list = layout.segments,
			.num_sge = mode->operation == SEND ? layout.count : 0,
		};

		if (takes_receive(&batch[i]))
			EXPECT(qp->srq ? ibv_post_srq_recv(qp->srq, &request, &bad) :
					 ibv_post_recv(qp, &request, &bad),
			       0);
	}
	/*
	 * A receive doorbell is a posted write, which another card's packet can
	 * overtake, and only RC tries again. A command to the card flushes it.
	 */
	if (mode->type != IBV_QPT_RC)
		query(qp);
	meet();
	for (int i = 0; i < BATCH; i++) {
		struct ibv_wc wc;

		if (!takes_receive(&batch[i]))
			continue;
		wc = expect_completion(cq, i, IBV_WC_SUCCESS);
		EXPECT(wc.qp_num, qp->qp_num);
		EXPECT(wc.byte_len, header_size() + batch[i].length);
		EXPECT(!!(wc.wc_flags & IBV_WC_WITH_IMM), batch[i].has_immediate);
		if (batch[i].has_immediate)
			EXPECT(wc.imm_data, batch[i].immediate);
		if (mode->type == IBV_QPT_UD)
			check_datagram(&batch[i], &wc);
	}
	meet();
}

static void run_round(int round, bool is_requester)
{
	const uint8_t *expected = is_requester ? at_requester : at_responder;
	const uint8_t *actual = region->addr;
	struct message batch[BATCH];

	fill(at_requester);
	fill(at_responder);
	memcpy(region->addr, expected, REGION_SIZE);
	for (int i = 0; i < BATCH; i++) {
		batch[i] = random_message(i);
		play(&batch[i]);
	}
	(is_requester ? request_batch : respond_to_batch)(batch);

	if (!memcmp(actual, expected, REGION_SIZE))
		return;
	for (int at = 0; at < REGION_SIZE; at++)
		if (actual[at] != expected[at])
			errx(1, "round %d, request %d of %u bytes: the %s has %#x at %d, not %#x",
			     round, at / SLOT_SIZE, batch[at / SLOT_SIZE].length,
			     is_requester ? "requester" : "responder", actual[at], at, expected[at]);
}

static void open_connection(const char *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(TCP_PORT) };
	const int on = 1;

	connection = socket(AF_INET, SOCK_STREAM, 0);
	if (server) {
		if (inet_pton(AF_INET, server, &address.sin_addr) != 1)
			errx(2, "not an IPv4 address: %s", server);
		MUST(!connect(connection, (struct sockaddr *)&address, sizeof(address)));
	} else {
		MUST(!setsockopt(connection, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
		MUST(!bind(connection, (struct sockaddr *)&address, sizeof(address)));
		MUST(!listen(connection, 1));
		wait_readable(connection, "client");
		connection = accept(connection, NULL, NULL);
	}
	MUST(!setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
}

static void set_up(const char *server)
{
	struct adapter adapter = open_adapter();
	uint8_t *memory = MUST(valloc(REGION_SIZE + 1));
	struct ibv_qp_attr path;

	region = MUST(ibv_reg_mr(adapter.pd, memory + 1, REGION_SIZE, ALL_ACCESS));
	/* Small queues, so that all of them wrap. */
	cq = new_cq(&adapter, BATCH);
	qp = new_qp(&adapter, mode->type, cq,
		    mode->shared_receives ? new_srq(&adapter, BATCH, MAX_SEGMENTS) : NULL);
	self.address = address_of(qp, adapter.port);
	self.base = (uintptr_t)region->addr;
	self.rkey = region->rkey;

	open_connection(server);
	exchange(&self, &peer, sizeof(self));
	path = path_to(adapter.port, peer.address);
	bring_up(qp, path, IBV_QPS_RTS);
	for (int global = 0; global < 2 && mode->type == IBV_QPT_UD; global++) {
		path.ah_attr.is_global = global;
		handles[global] = MUST(ibv_create_ah(adapter.pd, &path.ah_attr));
	}
}

int main(int argc, char **argv)
{
	bool is_server;
	int rounds;

	for (size_t i = 0; argc == 5 && i < ARRAY_SIZE(modes); i++)
		if (!strcmp(argv[1], modes[i].name))
			mode = &modes[i];
	rounds = mode ? atoi(argv[3]) : 0;
	if (rounds < 2)
		errx(2, "usage: verbs_data rc|uc|ud|srq|write|uc-write|read|atomic SEED ROUNDS "
			"listen|ADDRESS");
	random_state = strtoull(argv[2], NULL, 0);
	is_server = !strcmp(argv[4], "listen");

	set_up(is_server ? NULL : argv[4]);
	for (int round = 0; round < rounds; round++)
		run_round(round, round % 2 == is_server);
	meet();
	return 0;
}
