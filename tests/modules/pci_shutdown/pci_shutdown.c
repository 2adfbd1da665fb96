// SPDX-License-Identifier: GPL-2.0
/*
 * Does to one PCI device what a reboot does to all, so that a test can look at
 * the result: modprobe pci_shutdown device=0000:01:00.0
 */

#include <linux/module.h>
#include <linux/pci.h>

static char *device = "";
module_param(device, charp, 0);
MODULE_PARM_DESC(device, "The device's address");

static int __init pci_shutdown_init(void)
{
	struct device *dev = bus_find_device_by_name(&pci_bus_type, NULL, device);

	if (!dev)
		return -ENODEV;
	scoped_guard(device, dev)
		dev->bus->shutdown(dev);
	put_device(dev);
	return 0;
}
module_init(pci_shutdown_init);

static void __exit pci_shutdown_exit(void)
{
}
module_exit(pci_shutdown_exit);

MODULE_DESCRIPTION("Shuts one PCI device down, for tests");
MODULE_LICENSE("GPL");
