// SPDX-License-Identifier: GPL-2.0
/*
 * Runs MPI's one-sided calls between all ranks, on up to 1 MiB, and checks every word.
 */

#include <string.h>

#include "mpi_check.h"

#define TICKETS 16

static MPI_Win window;
static uint32_t *exposed;

/* Each rank writes its own part of every window. */
static void put(uint32_t *out, int words)
{
	for (int i = 0; i < words * ranks; i++)
		out[i] = word(rank, i / words, i % words);
	memset(exposed, 0, words * ranks * sizeof(*exposed));
	MPI_Win_fence(0, window);
	for (int to = 0; to < ranks; to++)
		MPI_Put(out + to * words, words, MPI_UINT32_T, to, rank * words, words,
			MPI_UINT32_T, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < words * ranks; i++)
		expect("MPI_Put", i, exposed[i], word(i / words, rank, i % words));
}

/* Each rank reads, from every window, what its neighbour has put there. */
static void get(uint32_t *in, int words)
{
	int writer = (rank + 1) % ranks;

	memset(in, 0, words * ranks * sizeof(*in));
	for (int from = 0; from < ranks; from++)
		MPI_Get(in + from * words, words, MPI_UINT32_T, from, writer * words, words,
			MPI_UINT32_T, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < words * ranks; i++)
		expect("MPI_Get", i, in[i], word(writer, i / words, i % words));
}

/* All ranks add to the same words of every window. */
static void accumulate(uint32_t *out, int words)
{
	for (int i = 0; i < words; i++)
		out[i] = word(rank, 1, i);
	memset(exposed, 0, words * sizeof(*exposed));
	MPI_Win_fence(0, window);
	for (int to = 0; to < ranks; to++)
		MPI_Accumulate(out, words, MPI_UINT32_T, to, 0, words, MPI_UINT32_T, MPI_SUM,
			       window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; i < words; i++)
		expect("MPI_Accumulate", i, exposed[i], sum_of_words(i));
}

/* All ranks draw from a counter on rank 0, under a lock. Each number must be drawn once. */
static void draw_tickets(uint32_t *drawn)
{
	uint64_t one = 1, ticket;

	memset(drawn, 0, ranks * TICKETS * sizeof(*drawn));
	memset(exposed, 0, sizeof(ticket));
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < TICKETS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		if (ticket < (uint64_t)ranks * TICKETS)
			drawn[ticket]++;
	}
	MPI_Win_unlock(0, window);
	MPI_Allreduce(MPI_IN_PLACE, drawn, ranks * TICKETS, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * TICKETS; i++)
		expect("MPI_Fetch_and_op", i, drawn[i], 1);
}

int main(int argc, char **argv)
{
	uint32_t *buffer;

	start(&argc, &argv);
	buffer = new_buffer();
	exposed = new_buffer();
	MPI_Win_create(exposed, ranks * MOST_WORDS * sizeof(*exposed), sizeof(*exposed),
		       MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (int words = 1; words <= MOST_WORDS; words *= 64) {
		put(buffer, words);
		get(buffer, words);
		accumulate(buffer, words);
	}
	draw_tickets(buffer);
	MPI_Win_free(&window);
	free(exposed);
	free(buffer);
	return finish();
}
