// SPDX-License-Identifier: GPL-2.0
/*
 * Calls a driver's process_mad as ib_core would, with arguments of a test's choice.
 *
 * Some of a driver's decisions never show on the wire: its result code, and what
 * it does with a bad port or no completion. Write one line to /proc/ib_mad_probe,
 *
 *	DEVICE PORT WC PKEY_INDEX SL PATH_BITS GRH MAD
 *
 * then read "RESULT REPLY". GRH, MAD and REPLY are hexadecimal. WC is "none" for
 * no completion, "local" for one without IB_WC_GRH, or "global".
 */

#include <linux/hex.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

struct target {
	struct list_head link;
	struct ib_device *device;
};

/* Guards all of the following, and keeps a device from leaving during a call. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(targets);
static struct ib_mad request, reply;
static int result;
/* A completion always names its QP. */
static struct ib_qp qp = { .qp_num = 1, .qp_type = IB_QPT_GSI };

static struct ib_device *find_device(const char *name)
{
	struct target *target;

	list_for_each_entry(target, &targets, link)
		if (!strcmp(dev_name(&target->device->dev), name))
			return target->device;
	return NULL;
}

static int probe(const char *line)
{
	struct ib_wc wc = { .opcode = IB_WC_RECV, .qp = &qp, .src_qp = 1, .slid = 1 };
	size_t reply_size = sizeof(reply);
	struct ib_device *device;
	char name[32], kind[8];
	struct ib_grh grh;
	u16 pkey_index = 0;
	int used = 0;
	bool has_wc;
	u32 port;

	if (sscanf(line, "%31s %u %7s %hu %hhu %hhu %n", name, &port, kind, &wc.pkey_index, &wc.sl,
		   &wc.dlid_path_bits, &used) != 6)
		return -EINVAL;
	line += used;
	if (strlen(line) < 2 * sizeof(grh) + 1 + 2 * sizeof(request))
		return -EINVAL;

	guard(mutex)(&lock);
	if (hex2bin((u8 *)&grh, line, sizeof(grh)) ||
	    hex2bin((u8 *)&request, line + 2 * sizeof(grh) + 1, sizeof(request)))
		return -EINVAL;
	device = find_device(name);
	if (!device || !device->ops.process_mad)
		return -ENODEV;

	has_wc = strcmp(kind, "none");
	wc.wc_flags = strcmp(kind, "global") ? 0 : IB_WC_GRH;
	wc.byte_len = sizeof(grh) + sizeof(request);
	wc.port_num = port;
	qp.device = device;
	/* Not zero, so that a byte which the driver forgets to write shows. */
	memset(&reply, 0xee, sizeof(reply));
	result = device->ops.process_mad(device, 0, port, has_wc ? &wc : NULL, has_wc ? &grh : NULL,
					 &request, &reply, &reply_size, &pkey_index);
	return 0;
}

static int show_reply(struct seq_file *file, void *unused)
{
	guard(mutex)(&lock);

	seq_printf(file, "%d ", result);
	for (size_t i = 0; i < sizeof(reply); i++)
		seq_printf(file, "%02x", ((u8 *)&reply)[i]);
	seq_putc(file, '\n');
	return 0;
}

static int open_probe(struct inode *inode, struct file *file)
{
	return single_open(file, show_reply, NULL);
}

static ssize_t write_probe(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	char *line __free(kfree) = NULL;

	if (size > PAGE_SIZE)
		return -EINVAL;
	line = memdup_user_nul(text, size);
	if (IS_ERR(line))
		return PTR_ERR(line);
	return probe(line) ?: size;
}

static const struct proc_ops probe_ops = {
	.proc_open = open_probe,
	.proc_read = seq_read,
	.proc_write = write_probe,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

static struct ib_client client;

static int add_device(struct ib_device *device)
{
	struct target *target = kzalloc(sizeof(*target), GFP_KERNEL);

	if (!target)
		return -ENOMEM;
	target->device = device;
	ib_set_client_data(device, &client, target);

	guard(mutex)(&lock);
	list_add(&target->link, &targets);
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	struct target *target = data;

	guard(mutex)(&lock);
	list_del(&target->link);
	kfree(target);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init probe_init(void)
{
	int error;

	if (!proc_create(KBUILD_MODNAME, 0600, NULL, &probe_ops))
		return -ENOMEM;
	error = ib_register_client(&client);
	if (error)
		remove_proc_entry(KBUILD_MODNAME, NULL);
	return error;
}

static void __exit probe_exit(void)
{
	ib_unregister_client(&client);
	remove_proc_entry(KBUILD_MODNAME, NULL);
}

module_init(probe_init);
module_exit(probe_exit);
MODULE_DESCRIPTION("Calls process_mad with chosen arguments, for tests");
MODULE_LICENSE("GPL");
