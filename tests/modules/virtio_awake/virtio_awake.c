// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps a guest's virtio devices out of suspend and hibernation while it is loaded.
 *
 * Hibernation resets them, which ends the lab's connection to its agent and every 9p mount. A virtio
 * IOMMU survives no kind of sleep.
 */

#include <linux/module.h>
#include <linux/pci.h>

static void keep_awake(bool awake)
{
	struct pci_dev *device = NULL;

	while ((device = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, PCI_ANY_ID, device))) {
		dev_pm_syscore_device(&device->dev, awake);
		if (device->bus->self)
			dev_pm_syscore_device(&device->bus->self->dev, awake);
	}
}

static int __init awake_init(void)
{
	keep_awake(true);
	return 0;
}

static void __exit awake_exit(void)
{
	keep_awake(false);
}

module_init(awake_init);
module_exit(awake_exit);
MODULE_DESCRIPTION("Keeps virtio devices out of hibernation, for tests");
MODULE_LICENSE("GPL");
