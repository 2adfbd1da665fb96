/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the MPI programs share: their data, its check, and the line that each rank prints.
 */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_WORDS (1 << 18)

static int rank, ranks;

static uint32_t word(int from, int to, int index)
{
	return (from * 31u + to + 1) * 2654435761u + index * 40503u;
}

/* What a sum of word(rank, 1, index) over all ranks must give. */
static uint32_t sum_of_words(int index)
{
	uint32_t sum = 0;

	for (int from = 0; from < ranks; from++)
		sum += word(from, 1, index);
	return sum;
}

static void expect(const char *call, int index, uint32_t found, uint32_t expected)
{
	if (found == expected)
		return;
	fprintf(stderr, "rank %d: %s: word %d is %#x, not %#x\n",
		rank, call, index, found, expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void start(int *argc, char ***argv)
{
	MPI_Init(argc, argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

/* Room for the largest message to or from every rank. */
static uint32_t *new_buffer(void)
{
	uint32_t *buffer = calloc(ranks, MOST_WORDS * sizeof(*buffer));

	if (!buffer)
		MPI_Abort(MPI_COMM_WORLD, 1);
	return buffer;
}

static int finish(void)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int length;

	MPI_Get_processor_name(host, &length);
	printf("rank %d of %d on %s: correct\n", rank, ranks, host);
	return MPI_Finalize();
}
