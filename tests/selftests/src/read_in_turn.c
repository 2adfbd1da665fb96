// SPDX-License-Identifier: GPL-2.0
/*
 * Reads 4 KiB at a time from each file in turn, as multipath's round robin or a striped volume does:
 * read_in_turn COUNT FILE...
 *
 * Prints the lower quartile of the reads' times, in microseconds. A busy host delays many a read, and
 * a timer delays them all.
 */

#include <fcntl.h>
#include <time.h>

#include "verbs_kit.h"

#define BLOCK 4096

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int compare(const void *left, const void *right)
{
	return (*(const long *)left > *(const long *)right) - (*(const long *)left < *(const long *)right);
}

int main(int argc, char **argv)
{
	int count = argc > 2 ? atoi(argv[1]) : 0, files = argc - 2, *fds;
	void *block = MUST(valloc(BLOCK));
	long *times;

	if (count < 1)
		errx(2, "usage: read_in_turn COUNT FILE...");
	times = MUST(calloc(count, sizeof(*times)));
	fds = MUST(calloc(files, sizeof(*fds)));
	for (int i = 0; i < files; i++)
		if ((fds[i] = open(argv[2 + i], O_RDONLY | O_DIRECT)) < 0)
			err(1, "%s", argv[2 + i]);
	for (int i = 0; i < count; i++) {
		long start = microseconds();

		EXPECT(pread(fds[i % files], block, BLOCK, (off_t)i * BLOCK), BLOCK);
		times[i] = microseconds() - start;
	}
	qsort(times, count, sizeof(*times), compare);
	printf("%ld\n", times[count / 4]);
	return 0;
}
