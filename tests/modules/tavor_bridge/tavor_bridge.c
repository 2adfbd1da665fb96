// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the port above each of the lab's MT23108s act as that chip's own bridge.
 *
 * QEMU has no bridge with other IDs or a PCI-X capability, and a model cannot be one.
 * So this filters configuration accesses: the port gets both, and when the card has
 * reset itself the port loses its bus numbers and windows. The card then stays out of
 * reach until the driver has restored the bridge.
 */

#include <linux/module.h>
#include <linux/pci.h>

#define PCIX		0xe0
#define SPLIT_CONTROL	(PCIX + 8)
#define MAX_BRIDGES	8

struct bridge {
	struct pci_dev *port;
	u32 ids;
	u8 next_capability;
	/* Upstream and downstream split transaction control. */
	u32 split[2];
	/* The card decodes memory, unless it has been reset since. */
	bool decoding;
};

/* Capacity and commitment limit. A reset leaves the capacity. */
static const u32 split_capacity = 0x0020, split_configured = 0x00200020;

static struct bridge bridges[MAX_BRIDGES];
static unsigned int bridge_count;
static struct pci_ops *real_ops;
static DEFINE_RAW_SPINLOCK(lock);

static unsigned int resets;
module_param(resets, uint, 0444);
MODULE_PARM_DESC(resets, "How often a bridge has lost its configuration");

static bool is_port(const struct bridge *bridge, struct pci_bus *bus, unsigned int devfn)
{
	return bridge && bus == bridge->port->bus && devfn == bridge->port->devfn;
}

static void notice_reset(struct bridge *bridge)
{
	static const int lost[] = {
		PCI_COMMAND, PCI_PRIMARY_BUS, PCI_MEMORY_BASE, PCI_PREF_MEMORY_BASE,
		PCI_PREF_BASE_UPPER32, PCI_PREF_LIMIT_UPPER32,
	};
	u32 command;

	real_ops->read(bridge->port->subordinate, 0, PCI_COMMAND, 2, &command);
	if (bridge->decoding && !(command & PCI_COMMAND_MEMORY)) {
		for (int i = 0; i < ARRAY_SIZE(lost); i++)
			real_ops->write(bridge->port->bus, bridge->port->devfn, lost[i], 4, 0);
		bridge->split[0] = bridge->split[1] = split_capacity;
		bridge->decoding = false;
		resets++;
	}
}

/* The bridge that an access is to or through, if any, in its present state. */
static struct bridge *concerned(struct pci_bus *bus, unsigned int devfn)
{
	for (struct bridge *bridge = bridges; bridge < bridges + bridge_count; bridge++) {
		if (is_port(bridge, bus, devfn) || bus == bridge->port->subordinate) {
			notice_reset(bridge);
			return bridge;
		}
	}
	return NULL;
}

static bool own_register(const struct bridge *bridge, int where, u32 *value)
{
	switch (where) {
	case PCI_VENDOR_ID:
		*value = bridge->ids;
		return true;
	case PCI_CAPABILITY_LIST:
		*value = PCIX;
		return true;
	case PCIX:
		*value = bridge->next_capability << 8 | PCI_CAP_ID_PCIX;
		return true;
	case SPLIT_CONTROL:
	case SPLIT_CONTROL + 4:
		*value = bridge->split[(where - SPLIT_CONTROL) / 4];
		return true;
	}
	return false;
}

static int filter_read(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 *value)
{
	guard(raw_spinlock_irqsave)(&lock);
	struct bridge *bridge = concerned(bus, devfn);

	if (!is_port(bridge, bus, devfn) || !own_register(bridge, where & ~3, value))
		return real_ops->read(bus, devfn, where, size, value);
	*value = *value >> 8 * (where & 3) & GENMASK(8 * size - 1, 0);
	return PCIBIOS_SUCCESSFUL;
}

static int filter_write(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 value)
{
	guard(raw_spinlock_irqsave)(&lock);
	struct bridge *bridge = concerned(bus, devfn);

	if (is_port(bridge, bus, devfn)) {
		if (size == 4 && (where == SPLIT_CONTROL || where == SPLIT_CONTROL + 4))
			bridge->split[(where - SPLIT_CONTROL) / 4] = value;
		/* A reset of the bus below spares the bridge. */
		if (where == PCI_BRIDGE_CONTROL && value & PCI_BRIDGE_CTL_BUS_RESET)
			bridge->decoding = false;
	} else if (bridge && !devfn && where == PCI_COMMAND) {
		bridge->decoding = value & PCI_COMMAND_MEMORY;
	}
	return real_ops->write(bus, devfn, where, size, value);
}

static struct pci_ops filter_ops = { .read = filter_read, .write = filter_write };

static void take_over(struct bridge *bridge, struct pci_dev *card)
{
	struct pci_dev *port = pci_dev_get(pci_upstream_bridge(card));
	u16 command;

	pci_read_config_word(card, PCI_COMMAND, &command);
	pci_read_config_byte(port, PCI_CAPABILITY_LIST, &bridge->next_capability);
	port->vendor = card->vendor;
	port->device = card->device + 2;
	bridge->port = port;
	bridge->ids = port->device << 16 | port->vendor;
	bridge->split[0] = bridge->split[1] = split_configured;
	bridge->decoding = command & PCI_COMMAND_MEMORY;
}

/* It cannot be unloaded, since the buses keep pointers into it. */
static int __init tavor_bridge_init(void)
{
	struct pci_dev *card = NULL;

	while ((card = pci_get_device(PCI_ANY_ID, PCI_DEVICE_ID_MELLANOX_TAVOR, card))) {
		if (pci_upstream_bridge(card) && bridge_count < MAX_BRIDGES) {
			real_ops = card->bus->ops;
			/* On arm64, the real operations look this one up on the bus. */
			filter_ops.map_bus = real_ops->map_bus;
			take_over(&bridges[bridge_count++], card);
		}
	}
	for (int i = 0; i < bridge_count; i++) {
		pci_bus_set_ops(bridges[i].port->bus, &filter_ops);
		pci_bus_set_ops(bridges[i].port->subordinate, &filter_ops);
	}
	return 0;
}
module_init(tavor_bridge_init);

MODULE_DESCRIPTION("The PCI-X bridge of the lab's MT23108");
MODULE_LICENSE("GPL");
