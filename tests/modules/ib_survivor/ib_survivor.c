// SPDX-License-Identifier: GPL-2.0
/*
 * A kernel client whose objects live through a reset of their adapter.
 *
 * Write "STEP CASE" to /sys/module/ib_survivor/parameters/run. The write fails if the step does,
 * and the log says where. Each case has objects of its own, so one reset serves them all.
 *
 *   before    makes the case's objects, on the device that was added last
 *   away      uses them while the adapter is stopped; it may be left out
 *   after     checks them once the ports are active again, and destroys them
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <rdma/ib_mad.h>

/* The cases of ib_kverbs are in there too. */
#pragma GCC diagnostic ignored "-Wunused-function"
#include "../ib_kverbs/fast_registration.h"

#include "trial.h"
#include "connections.h"
#include "datagrams.h"

static struct scenario {
	const char *name;
	int (*before)(struct trial *trial), (*away)(struct trial *trial);
	int (*after)(struct trial *trial);
	enum ib_qp_type type;
	bool shared, polled_by_hand;
	struct trial *trial;
} scenarios[] = {
	{ "ud-wrapped", wrap_ring, add_requests, ring_is_whole, IB_QPT_UD },
	{ "ud-full", fill_ring, NULL, ring_is_whole, IB_QPT_UD },
	{ "ud-unpolled", leave_unpolled, NULL, ring_is_whole, IB_QPT_UD, false, true },
	{ "srq-wrapped", wrap_ring, add_requests, ring_is_whole, IB_QPT_UD, true },
	{ "srq-full", fill_ring, NULL, ring_is_whole, IB_QPT_UD, true },
	{ "srq-unpolled", leave_unpolled, NULL, ring_is_whole, IB_QPT_UD, true, true },
	{ "created", NULL, create_anew, ring_is_whole, IB_QPT_UD, true },
	{ "destroyed", wrap_ring, destroy_all, NULL, IB_QPT_UD, true },
	{ "multicast", join_groups, change_groups, groups_deliver, IB_QPT_UD },
	{ "port", note_tables, query_and_modify_port, port_is_modified, IB_QPT_UD },
	{ "rc-receives", post_receives, connection_is_dead, reconnects, IB_QPT_RC },
	{ "rc-sends", post_sends, connection_is_dead, reconnects, IB_QPT_RC },
	{ "rc-srq", wrap_ring, last_wqe_is_reached, shared_ring_is_whole, IB_QPT_RC, true },
	{ "keys", open_key, register_in_vain, keys_are_stale, IB_QPT_RC },
};

/* Protects `newest` and the trials. */
static DEFINE_MUTEX(lock);
static struct ib_device *newest;

static unsigned int seed = 1;
module_param(seed, uint, 0644);
MODULE_PARM_DESC(seed, "Decides how far the rings have wrapped, and each request's segments");

static void end_trial(struct scenario *scenario)
{
	if (scenario->trial)
		destroy_all(scenario->trial);
	vfree(scenario->trial);
	scenario->trial = NULL;
}

static int begin_trial(struct scenario *scenario)
{
	struct rig *rig;

	end_trial(scenario);
	EXPECT(newest);
	scenario->trial = vzalloc(sizeof(*scenario->trial));
	EXPECT(scenario->trial);
	rig = &scenario->trial->rig;
	rig->device = newest;
	rig->type = scenario->type;
	rig->polled_by_hand = scenario->polled_by_hand;
	prandom_seed_state(&rig->random, seed * ARRAY_SIZE(scenarios) + (scenario - scenarios));
	TRY(rig_init(rig, scenario->shared));
	return scenario->before ? scenario->before(scenario->trial) : 0;
}

static int run_step(struct scenario *scenario, const char *step)
{
	int result;

	if (!strcmp(step, "before"))
		return begin_trial(scenario);
	/* The trial is gone if its device has been removed. */
	EXPECT(scenario->trial);
	if (!strcmp(step, "away")) {
		scenario->trial->was_away = true;
		return scenario->away ? scenario->away(scenario->trial) : 0;
	}
	if (strcmp(step, "after"))
		return -EINVAL;
	result = scenario->after ? scenario->after(scenario->trial) : 0;
	end_trial(scenario);
	return result;
}

static int run(const char *line, const struct kernel_param *unused)
{
	char step[16], name[32];

	if (sscanf(line, "%15s %31s", step, name) != 2)
		return -EINVAL;
	guard(mutex)(&lock);
	for (int i = 0; i < ARRAY_SIZE(scenarios); i++)
		if (!strcmp(scenarios[i].name, name))
			return run_step(&scenarios[i], step);
	return -ENOENT;
}
module_param_call(run, run, NULL, NULL, 0200);
MODULE_PARM_DESC(run, "STEP CASE: runs that step");

static int add_device(struct ib_device *device)
{
	guard(mutex)(&lock);
	newest = device;
	return 0;
}

static void remove_device(struct ib_device *device, void *unused)
{
	guard(mutex)(&lock);
	for (int i = 0; i < ARRAY_SIZE(scenarios); i++)
		if (scenarios[i].trial && scenarios[i].trial->rig.device == device)
			end_trial(&scenarios[i]);
	if (newest == device)
		newest = NULL;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init survivor_init(void)
{
	return ib_register_client(&client);
}

static void __exit survivor_exit(void)
{
	ib_unregister_client(&client);
}

module_init(survivor_init);
module_exit(survivor_exit);
MODULE_DESCRIPTION("Tests of kernel verbs objects across a reset of their adapter");
MODULE_LICENSE("GPL");
