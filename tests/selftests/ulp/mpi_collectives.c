// SPDX-License-Identifier: GPL-2.0
/*
 * Runs three of MPI's collectives on up to 1 MiB, and checks every word on every rank.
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

static void expect(const char *call, int index, uint32_t found, uint32_t expected)
{
	if (found == expected)
		return;
	fprintf(stderr, "rank %d: %s: word %d is %#x, not %#x\n",
		rank, call, index, found, expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void broadcast(uint32_t *data, int words, int root)
{
	for (int i = 0; i < words; i++)
		data[i] = word(rank, 0, i);
	MPI_Bcast(data, words, MPI_UINT32_T, root, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++)
		expect("MPI_Bcast", i, data[i], word(root, 0, i));
}

static void reduce(uint32_t *out, uint32_t *in, int words)
{
	for (int i = 0; i < words; i++)
		out[i] = word(rank, 1, i);
	MPI_Allreduce(out, in, words, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++) {
		uint32_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, 1, i);
		expect("MPI_Allreduce", i, in[i], sum);
	}
}

static void exchange(uint32_t *out, uint32_t *in, int words)
{
	for (int i = 0; i < words * ranks; i++)
		out[i] = word(rank, i / words, i % words);
	MPI_Alltoall(out, words, MPI_UINT32_T, in, words, MPI_UINT32_T, MPI_COMM_WORLD);
	for (int i = 0; i < words * ranks; i++)
		expect("MPI_Alltoall", i, in[i], word(i / words, rank, i % words));
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	uint32_t *out, *in;
	int length;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	out = calloc(ranks, MOST_WORDS * sizeof(*out));
	in = calloc(ranks, MOST_WORDS * sizeof(*in));
	if (!out || !in)
		MPI_Abort(MPI_COMM_WORLD, 1);

	for (int words = 1; words <= MOST_WORDS; words *= 64) {
		broadcast(in, words, 0);
		broadcast(in, words, ranks - 1);
		reduce(out, in, words);
		exchange(out, in, words);
	}
	MPI_Get_processor_name(host, &length);
	printf("rank %d of %d on %s: correct\n", rank, ranks, host);
	free(out);
	free(in);
	return MPI_Finalize();
}
