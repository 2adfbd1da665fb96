// SPDX-License-Identifier: GPL-2.0
/*
 * Samples the end of a process or of the driver, for `make bench`: teardown [exit|unload]
 *
 * Each is too slow to repeat, so a case takes a single sample. It prints a line for that, in the
 * form that common.sh describes.
 */

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../modules/ib_bench/markers.h"
#include "../selftests/src/verbs_kit.h"

#define OBJECTS	10000
#define KINDS	4

/* Only the sample itself runs instrumented. The sleep lets QEMU drop its translated code first. */
#define SINGLE(row, begin, ...) do {	\
	mark(MARK_INSTRUMENT);		\
	usleep(10000);			\
	mark(begin);			\
	__VA_ARGS__;			\
	mark(MARK_END);			\
	mark(MARK_END_SERIES);		\
	mark(MARK_RUN_FREE);		\
	puts("single " row " 1");	\
} while (0)

/* Creates as many PDs as CQs, regions and QPs, all of the smallest size. */
static void create_objects(void)
{
	struct adapter adapter = { .context = open_context() };

	for (int count = 0; count < OBJECTS; count += KINDS) {
		struct ibv_qp_init_attr init = {
			.qp_type = IBV_QPT_RC,
			.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		};

		adapter.pd = MUST(ibv_alloc_pd(adapter.context));
		init.send_cq = init.recv_cq = new_cq(&adapter, 1);
		new_region(&adapter, 1, IBV_ACCESS_LOCAL_WRITE);
		MUST(ibv_create_qp(adapter.pd, &init));
	}
}

/* The kernel destroys a process's objects before it tells the parent of the death. */
static void exit_with_objects(void)
{
	pid_t child;
	int status;

	MUST((child = fork()) >= 0);
	if (!child) {
		create_objects();
		raise(SIGSTOP);
		_exit(1);
	}
	EXPECT(waitpid(child, &status, WUNTRACED), child);
	EXPECT(WIFSTOPPED(status), true);
	SINGLE("exit", MARK_BEGIN_COMMANDS, MUST(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child));
}

static void unload(void)
{
	SINGLE("unload", MARK_BEGIN_WAITING, MUST(!syscall(SYS_delete_module, "ib_mthca", O_NONBLOCK)));
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct test_case cases[] = { { "exit", exit_with_objects }, { "unload", unload } };

	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
