// SPDX-License-Identifier: GPL-2.0
/*
 * Asks the kernel directly what the usual tools cannot: librdmacm needs a
 * device with user verbs, and iproute2 never looks for a port 0.
 *
 *   rdma_kernel listen PORT    listens on every device through rdma_cm, then exits
 *   rdma_kernel ports INDEX    prints the ports that netlink has for that device
 */

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_cm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BACKLOG 7

static void command(int fd, uint32_t code, const void *body, uint16_t in, uint16_t out)
{
	struct rdma_ucm_cmd_hdr header = { .cmd = code, .in = in, .out = out };
	char message[256];

	memcpy(message, &header, sizeof(header));
	memcpy(message + sizeof(header), body, in);
	if (write(fd, message, sizeof(header) + in) < 0)
		err(1, "rdma_cm command %u", code);
}

static void listen_everywhere(uint16_t port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct rdma_ucm_create_id_resp created = {};
	struct rdma_ucm_create_id create = { .response = (uintptr_t)&created, .ps = RDMA_PS_TCP };
	struct rdma_ucm_bind_ip bind = {};
	struct rdma_ucm_listen listen = { .backlog = BACKLOG };
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR);

	if (fd < 0)
		err(1, "/dev/infiniband/rdma_cm");
	command(fd, RDMA_USER_CM_CMD_CREATE_ID, &create, sizeof(create), sizeof(created));
	bind.id = listen.id = created.id;
	memcpy(&bind.addr, &address, sizeof(address));
	command(fd, RDMA_USER_CM_CMD_BIND_IP, &bind, sizeof(bind), 0);
	command(fd, RDMA_USER_CM_CMD_LISTEN, &listen, sizeof(listen), 0);
}

static void print_port(struct nlmsghdr *message)
{
	char *next = NLMSG_DATA(message), *end = (char *)message + message->nlmsg_len;

	while (next < end) {
		struct nlattr *attribute = (struct nlattr *)next;

		if (attribute->nla_type == RDMA_NLDEV_ATTR_PORT_INDEX)
			printf("%u\n", *(uint32_t *)(attribute + 1));
		next += NLA_ALIGN(attribute->nla_len);
	}
}

static void print_ports(uint32_t index)
{
	struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t index;
	} request = {
		.header.nlmsg_len = sizeof(request),
		.header.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET),
		.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
		.attribute = { NLA_HDRLEN + sizeof(index), RDMA_NLDEV_ATTR_DEV_INDEX },
		.index = index,
	};
	static struct nlmsghdr reply[2048];
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0)
		err(1, "netlink");
	for (;;) {
		ssize_t left = recv(fd, reply, sizeof(reply), 0);

		if (left <= 0)
			err(1, "netlink");
		for (struct nlmsghdr *next = reply; NLMSG_OK(next, left); next = NLMSG_NEXT(next, left)) {
			if (next->nlmsg_type == NLMSG_DONE)
				return;
			if (next->nlmsg_type == NLMSG_ERROR)
				errx(1, "netlink refuses device %u", index);
			print_port(next);
		}
	}
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "listen"))
		listen_everywhere(atoi(argv[2]));
	else if (argc == 3 && !strcmp(argv[1], "ports"))
		print_ports(atoi(argv[2]));
	else
		errx(2, "usage: rdma_kernel listen PORT | ports INDEX");
	return 0;
}
