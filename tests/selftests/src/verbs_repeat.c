// SPDX-License-Identifier: GPL-2.0
/*
 * Registers one buffer again and again, up to a total or until it is refused: verbs_repeat MIB GIB
 *
 * Prints the mebibytes that it has registered, once the last region has carried data.
 */

#include <sys/mman.h>

#include "loopback.h"

int main(int argc, char **argv)
{
	size_t size = argc == 3 ? strtoul(argv[1], NULL, 10) << 20 : 0, total = 0;
	struct ibv_mr *region, *last = NULL;
	struct ibv_send_wr read = { .wr_id = 1, .opcode = IBV_WR_RDMA_READ };
	char *buffer, *end;

	if (!size)
		errx(2, "usage: verbs_repeat MIB GIB");
	start(IBV_QPT_RC, false);
	buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(buffer != MAP_FAILED);
	MUST(!madvise(buffer, size, MADV_NOHUGEPAGE));
	/* Pages that are faulted in out of order cannot be described as larger ones. */
	end = buffer + size - MESSAGE_SIZE;
	memset(end, 0x5a, MESSAGE_SIZE);
	while (total < strtoul(argv[2], NULL, 10) << 30) {
		region = ibv_reg_mr(adapter.pd, buffer, size, ALL_ACCESS);
		if (!region) {
			EXPECT(errno, ENOMEM);
			break;
		}
		last = region;
		total += size;
	}
	read.wr.rdma.rkey = MUST(last)->rkey;
	read.wr.rdma.remote_addr = (uintptr_t)end;
	post(&requester, read, segment_of(&requester, MESSAGE_SIZE));
	expect_completion(requester.cq, 1, IBV_WC_SUCCESS);
	EXPECT(memcmp(requester.region->addr, end, MESSAGE_SIZE), 0);
	printf("%zu\n", total >> 20);
	return 0;
}
