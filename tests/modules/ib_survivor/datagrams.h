/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What must outlast a reset: the receives of UD QPs and SRQs, multicast groups and ports' settings.
 */
#ifndef IB_SURVIVOR_DATAGRAMS_H
#define IB_SURVIVOR_DATAGRAMS_H

#include "rings.h"

static int add_requests(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	EXPECT_EQ(keep_receives(trial, 2), 2);
	/* More than the ring holds, so each flush must have freed its entry. */
	for (int i = 0; i < DEPTH + 2; i++)
		EXPECT_EQ(status_of(rig, post(rig, new_message(rig, 1))), IB_WC_WR_FLUSH_ERR);
	EXPECT_EQ(state_of(&rig->a), IB_QPS_RTS);
	return 0;
}

static int create_anew(struct trial *trial)
{
	destroy_all(trial);
	TRY(rig_init(&trial->rig, true));
	EXPECT_EQ(keep_receives(trial, 5), 5);
	return 0;
}

/* Both ends move to one port, whose own packets reach its groups without a switch's help. */
static int join_groups(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	rig->b.port = rig->a.port;
	TRY(reconnect(rig));
	TRY(set_membership(trial, 0, true));
	return set_membership(trial, 1, true);
}

static int change_groups(struct trial *trial)
{
	TRY(set_membership(trial, 1, false));
	return set_membership(trial, 2, true);
}

static int send_to_group(struct rig *rig, int group)
{
	struct rdma_ah_attr attr = path(&rig->a, &(struct end){ .lid = GROUP_LID(group) });
	union ib_gid gid = group_gid(group);
	struct work *send;

	rdma_ah_set_grh(&attr, &gid, 0, 0, 1, 0);
	rdma_destroy_ah(xchg(&rig->ah, NULL), RDMA_DESTROY_AH_SLEEPABLE);
	KEEP(rig->ah, rdma_create_ah(rig->pd, &attr, RDMA_CREATE_AH_SLEEPABLE));
	send = new_message(rig, group + 1);
	send->ud.remote_qpn = IB_MULTICAST_QPN;
	return outcome(post(rig, send));
}

/* A message for a group that has been left would take the receive of the one after it. */
static int groups_deliver(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	struct work *receive = receive_into(rig, 0);

	for (int group = GROUPS - 1; group >= 0; group--) {
		TRY(send_to_group(rig, group));
		if (trial->joined[group]) {
			EXPECT_EQ(message_in(rig, receive, 0), group + 1);
			receive = receive_into(rig, 0);
		}
	}
	return 0;
}

static int note_tables(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	TRY(rig->device->ops.query_gid(rig->device, rig->a.port, 0, &trial->gid));
	TRY(ib_query_pkey(rig->device, rig->a.port, 0, &trial->pkey));
	return ib_modify_port(rig->device, rig->a.port, 0,
			      &(struct ib_port_modify){ .set_port_cap_mask = IB_PORT_SNMP_TUNNEL_SUP });
}

static int query_and_modify_port(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	struct ib_port_attr port;
	union ib_gid gid;
	u16 index;

	TRY(ib_query_port(rig->device, rig->a.port, &port));
	EXPECT_EQ(port.state, IB_PORT_DOWN);
	TRY(rig->device->ops.query_gid(rig->device, rig->a.port, 0, &gid));
	TRY(memcmp(&gid, &trial->gid, sizeof(gid)));
	TRY(ib_find_pkey(rig->device, rig->a.port, trial->pkey, &index));
	return ib_modify_port(rig->device, rig->a.port, 0,
			      &(struct ib_port_modify){ .set_port_cap_mask = IB_PORT_BOOT_MGMT_SUP });
}

static int port_is_modified(struct trial *trial)
{
	u32 both = IB_PORT_SNMP_TUNNEL_SUP | IB_PORT_BOOT_MGMT_SUP;
	struct rig *rig = &trial->rig;
	struct ib_port_attr port;

	TRY(ib_query_port(rig->device, rig->a.port, &port));
	TRY(ib_modify_port(rig->device, rig->a.port, 0,
			   &(struct ib_port_modify){ .clr_port_cap_mask = both }));
	EXPECT_EQ(port.port_cap_flags & both, trial->was_away ? both : IB_PORT_SNMP_TUNNEL_SUP);
	return 0;
}

#endif /* IB_SURVIVOR_DATAGRAMS_H */
