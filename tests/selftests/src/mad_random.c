// SPDX-License-Identifier: GPL-2.0
/*
 * Sends seeded random MADs to this node's own first port, which must be active:
 * mad_random SEED COUNT [ADAPTER LID]
 *
 * Between batches the port must answer a proper query. A MAD that ib_umad refuses, as it does
 * while another with the same ID is in flight, does not count.
 *
 * ADAPTER and LID are for an InfiniHost whose firmware's replies are garbled. Nothing then depends
 * on those: the query is for SMInfo, which ib_core answers itself.
 */

#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_types.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "seeded.h"

#define PERMISSIVE_LID 0xffff
#define NO_AGENT (1ULL << 24)
#define BATCH 64
#define TIMEOUT_MS 60000

static int port, own_lid, agents[2];
/* An eHCA's firmware keeps subnet management to itself. */
static bool has_qp0;
static uint16_t query_attribute;
static void *buffer;

static int send_mad(int timeout)
{
	struct umad_hdr *mad = umad_get_mad(buffer);
	bool directed = mad->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
	bool qp1 = !directed && mad->mgmt_class != UMAD_CLASS_SUBN_LID_ROUTED;

	umad_set_addr(buffer, directed ? PERMISSIVE_LID : own_lid, qp1, 0, qp1 ? UMAD_QKEY : 0);
	return umad_send(port, agents[qp1], buffer, sizeof(struct umad_smp), timeout, 0);
}

static void randomise(struct umad_smp *mad)
{
	for (size_t i = 0; i < sizeof(*mad) / 4; i++)
		((uint32_t *)mad)[i] = awkward_word();
	mad->base_version = ONE_OF(1, 1, 1, 1, 1, below(256));
	mad->class_version = ONE_OF(1, 1, 1, 1, 2, below(256));
	mad->mgmt_class = ONE_OF(0x01, 0x01, 0x81, 0x81, 0x04, 0x04, 0x09, 0x0a, below(256));
	if (!has_qp0 && (mad->mgmt_class & 0x7f) == UMAD_CLASS_SUBN_LID_ROUTED)
		mad->mgmt_class = UMAD_CLASS_PERF_MGMT;
	mad->method = ONE_OF(1, 1, 1, 2, 2, 2, 5, 7, 0x81, below(256));
	mad->attr_id = htobe16(ONE_OF(0x10 + below(9), 0x15, below(0x40), 0xff00, below(0x10000)));
	mad->attr_mod = htobe32(ONE_OF(0, 1, awkward_word()));
	if (mad->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE) {
		mad->status = mad->hop_ptr = mad->hop_cnt = 0;
		mad->dr_slid = mad->dr_dlid = PERMISSIVE_LID;
		/*
		 * ib_core gives a local response to whichever agent the ID's upper half names, with
		 * the sender's buffer. ib_sa takes that for its own and oopses, under any driver.
		 */
		mad->tid |= htobe64(NO_AGENT << 32);
	}
	/* A Set may change anything but the way to the port: M_Key, LID, states and first P_Key. */
	if (mad->attr_id == htobe16(UMAD_SM_ATTR_PORT_INFO)) {
		memset(mad->data, 0, 8);
		mad->data[16] = own_lid >> 8;
		mad->data[17] = own_lid;
		mad->data[29] = mad->data[32] = mad->data[33] = mad->data[34] = mad->data[35] = 0;
		mad->data[36] = 0x40 | below(16);
	}
	if (mad->attr_id == htobe16(UMAD_SM_ATTR_PKEY_TABLE))
		mad->data[0] = mad->data[1] = 0xff;
}

/* Its answer also shows that the batch before it has been dealt with. */
static void expect_answer(long sent)
{
	struct umad_smp *mad = umad_get_mad(buffer);
	uint32_t id = 0x70000000 + sent;
	int length;

	*mad = (struct umad_smp){
		.base_version = 1,
		.mgmt_class = has_qp0 ? UMAD_CLASS_SUBN_LID_ROUTED : UMAD_CLASS_PERF_MGMT,
		.class_version = 1,
		.method = UMAD_METHOD_GET,
		.tid = htobe64(id),
		.attr_id = htobe16(query_attribute),
	};
	if (send_mad(TIMEOUT_MS))
		errx(1, "cannot send a query after %ld MADs", sent);
	/* Answers to random MADs arrive too, if they look like RMPP. */
	do {
		length = sizeof(*mad);
		if (umad_recv(port, buffer, &length, -1) < 0 || umad_status(buffer))
			errx(1, "no answer after %ld MADs", sent);
	} while ((uint32_t)be64toh(mad->tid) != id);
}

static void look_up_port(void)
{
	umad_port_t attributes;

	if (umad_get_port(NULL, 1, &attributes))
		errx(1, "cannot find the port");
	own_lid = attributes.base_lid;
	has_qp0 = strncmp(attributes.ca_name, "ehca", 4) != 0;
	query_attribute = has_qp0 ? UMAD_SM_ATTR_NODE_INFO : UMAD_ATTR_CLASS_PORT_INFO;
	umad_release_port(&attributes);
}

int main(int argc, char **argv)
{
	const char *adapter = argc == 5 ? argv[3] : NULL;
	long count = seed_and_count(adapter ? 3 : argc, argv), refused = 0;

	if (adapter) {
		own_lid = strtol(argv[4], NULL, 0);
		has_qp0 = true;
		query_attribute = UMAD_SM_ATTR_SM_INFO;
	} else {
		look_up_port();
	}
	port = umad_open_port(adapter, 1);
	agents[0] = umad_register(port, UMAD_CLASS_SUBN_LID_ROUTED, 1, 0, NULL);
	agents[1] = umad_register(port, UMAD_CLASS_PERF_MGMT, 1, 0, NULL);
	buffer = umad_alloc(1, umad_size() + sizeof(struct umad_smp));
	if (port < 0 || agents[0] < 0 || agents[1] < 0 || !buffer)
		errx(1, "cannot open the port");

	for (long sent = 1; sent <= count; sent++) {
		randomise(umad_get_mad(buffer));
		while (send_mad(0)) {
			if (++refused > count)
				errx(1, "the core refuses most MADs");
			randomise(umad_get_mad(buffer));
		}
		if (sent % BATCH == 0 || sent == count)
			expect_answer(sent);
	}
	printf("%ld MADs, and %ld more that the core refused\n", count, refused);
	return 0;
}
