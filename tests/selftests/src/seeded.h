/* SPDX-License-Identifier: GPL-2.0 */
/* Seeded random choices for programs that take the arguments SEED COUNT. */
#ifndef SEEDED_H
#define SEEDED_H

#include <err.h>
#include <stdint.h>
#include <stdlib.h>

#define ONE_OF(...)                                                \
	({                                                         \
		const uint64_t choices_[] = { __VA_ARGS__ };       \
		choices_[below(sizeof(choices_) / sizeof(uint64_t))]; \
	})

/* Seeds the generator, and returns COUNT. */
static inline long seed_and_count(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: %s SEED COUNT", argv[0]);
	srand48(atol(argv[1]));
	return atol(argv[2]);
}

static inline uint32_t below(uint32_t limit)
{
	return (uint32_t)mrand48() % limit;
}

/* Any word, but most often a small one or one at the edge of a range. */
static inline uint32_t awkward_word(void)
{
	uint32_t power = 1u << below(32);

	return ONE_OF(0, 1, below(8), below(256), power, power - 1, power + 1, -power, mrand48());
}

#endif
