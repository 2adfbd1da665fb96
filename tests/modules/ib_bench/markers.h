/* SPDX-License-Identifier: GPL-2.0 */
/*
 * No-op instructions that steer the QEMU plugin in tests/lab/counter.
 */
#ifndef IB_BENCH_MARKERS_H
#define IB_BENCH_MARKERS_H

enum marker {
	MARK_INSTRUMENT = 1,	/* Samples can be taken from now on. */
	MARK_RUN_FREE,		/* No more samples: run at full speed. */
	MARK_BEGIN,
	MARK_BEGIN_WAITING,	/* For work that waits for the card. */
	MARK_END,
	MARK_DISCARD,		/* Ends a sample that did not go as planned. */
	MARK_END_SERIES,
	MARK_PAUSE,		/* Gives the model time, at no cost in instructions. */
	MARK_BEGIN_COMMANDS,	/* For work that waits only for firmware commands. */
	MARK_SUSPEND,		/* Leaves what follows out of the sample, up to MARK_RESUME. */
	MARK_RESUME,
};

/* The jumps end QEMU's blocks, so that a sample holds only whole blocks. */
#if defined(__x86_64__)
#define mark(code) \
	asm volatile("jmp 1f; 1: .byte 0x0f, 0x1f, 0x84, 0, %c0, 0xbe, 0x5e, 0x1b; jmp 2f; 2:" \
		     : : "i"(code) : "memory")
#elif defined(__aarch64__)
#define mark(code) \
	asm volatile("b 1f; 1: movz xzr, %0; b 2f; 2:" : : "i"((code) << 8 | 0xb8) : "memory")
#else
#define mark(code) ((void)(code))
#endif

#endif
