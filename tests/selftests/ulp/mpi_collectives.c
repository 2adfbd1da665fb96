// SPDX-License-Identifier: GPL-2.0
/*
 * Runs three of MPI's collectives on up to 1 MiB, and checks every word on every rank.
 */

#include "mpi_check.h"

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
	for (int i = 0; i < words; i++)
		expect("MPI_Allreduce", i, in[i], sum_of_words(i));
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
	uint32_t *out, *in;

	start(&argc, &argv);
	out = new_buffer();
	in = new_buffer();
	for (int words = 1; words <= MOST_WORDS; words *= 64) {
		broadcast(in, words, 0);
		broadcast(in, words, ranks - 1);
		reduce(out, in, words);
		exchange(out, in, words);
	}
	free(out);
	free(in);
	return finish();
}
