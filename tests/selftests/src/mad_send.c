// SPDX-License-Identifier: GPL-2.0
/*
 * Sends a management datagram given in hexadecimal, and prints the reply likewise.
 *
 * Unlike libibmad it follows no redirect and corrects no field.
 */

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAD_SIZE 256
#define TIMEOUT_MS 20000

static void usage(void)
{
	errx(2, "usage: mad_send [-C DEVICE] [-P PORT] [-k PKEY_INDEX] [-s SL] [-n TIMES]\n"
		"\t[-g GID [-c TRAFFIC_CLASS] [-f FLOW_LABEL]] LID HEX");
}

static unsigned int number(const char *text, unsigned int limit)
{
	char *end;
	unsigned long value = strtoul(text, &end, 0);

	if (end == text || *end || value > limit)
		errx(2, "not a number up to %u: %s", limit, text);
	return value;
}

static void parse_mad(uint8_t *mad, const char *hex)
{
	size_t digits = strlen(hex);

	if (digits % 2 || digits > 2 * MAD_SIZE || strspn(hex, "0123456789abcdef") != digits)
		errx(2, "not up to %d bytes in hexadecimal: %s", MAD_SIZE, hex);
	for (size_t i = 0; i < digits / 2; i++)
		sscanf(hex + 2 * i, "%2hhx", &mad[i]);
}

static void exchange(int port, int agent, void *request, void *reply)
{
	int length = MAD_SIZE;

	if (umad_send(port, agent, request, MAD_SIZE, TIMEOUT_MS, 0))
		err(1, "send");
	if (umad_recv(port, reply, &length, -1) < 0)
		err(1, "receive");
	if (umad_status(reply))
		errx(1, "no reply: %s", strerror(umad_status(reply)));
}

int main(int argc, char **argv)
{
	unsigned int port_number = 1, pkey_index = 0, sl = 0, times = 1;
	struct ib_mad_addr grh = { .hop_limit = 1 };
	const char *device = NULL;
	int option, port, agent;
	void *request, *reply;
	struct umad_hdr *mad;
	int is_smp;

	while ((option = getopt(argc, argv, "C:P:k:s:n:g:c:f:")) != -1) {
		switch (option) {
		case 'C':
			device = optarg;
			break;
		case 'P':
			port_number = number(optarg, 254);
			break;
		case 'k':
			pkey_index = number(optarg, 0xffff);
			break;
		case 's':
			sl = number(optarg, 15);
			break;
		case 'n':
			times = number(optarg, 1000000);
			break;
		case 'g':
			if (inet_pton(AF_INET6, optarg, grh.gid) != 1)
				errx(2, "not a GID: %s", optarg);
			grh.grh_present = 1;
			break;
		case 'c':
			grh.traffic_class = number(optarg, 0xff);
			break;
		case 'f':
			grh.flow_label = number(optarg, 0xfffff);
			break;
		default:
			usage();
		}
	}
	if (argc - optind != 2)
		usage();

	/* The header's size is known only once a port is open. */
	port = umad_open_port(device, port_number);
	if (port < 0)
		errx(1, "cannot open port %u: %s", port_number, strerror(-port));
	request = umad_alloc(1, umad_size() + MAD_SIZE);
	reply = umad_alloc(1, umad_size() + MAD_SIZE);
	if (!request || !reply)
		err(1, "allocate");
	mad = umad_get_mad(request);
	parse_mad((uint8_t *)mad, argv[optind + 1]);

	agent = umad_register(port, mad->mgmt_class, 1, 0, NULL);
	if (agent < 0)
		errx(1, "cannot register class %#x: %s", mad->mgmt_class, strerror(-agent));
	is_smp = mad->mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED ||
		 mad->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
	umad_set_addr(request, number(argv[optind], 0xffff), !is_smp, sl, is_smp ? 0 : UMAD_QKEY);
	umad_set_pkey(request, pkey_index);
	if (grh.grh_present)
		umad_set_grh(request, &grh);

	for (unsigned int i = 0; i < times; i++) {
		exchange(port, agent, request, reply);
		mad->tid = htobe64(be64toh(mad->tid) + 1);
	}
	for (int i = 0; i < MAD_SIZE; i++)
		printf("%02x", ((uint8_t *)umad_get_mad(reply))[i]);
	printf("\n");
	return 0;
}
