// SPDX-License-Identifier: GPL-2.0
/*
 * Records the asynchronous events that ib_core hands to its clients.
 *
 * It is written in C and shares nothing with the drivers, so that it can judge
 * them. /proc/ib_listener has a line "DEVICE PORT EVENT" for each event, oldest
 * first; any write empties it.
 */

#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <rdma/ib_verbs.h>

#define MAX_RECORDS 16384

struct record {
	char device[16];
	u32 port;
	enum ib_event_type type;
};

static DEFINE_MUTEX(records_lock);
static struct record records[MAX_RECORDS];
/* Counts past MAX_RECORDS, so that a reader learns of what was not kept. */
static unsigned long seen;

static const char *event_name(enum ib_event_type type)
{
#define NAME(name) case IB_EVENT_##name: return #name
	switch (type) {
	NAME(DEVICE_FATAL);
	NAME(PORT_ACTIVE);
	NAME(PORT_ERR);
	NAME(LID_CHANGE);
	NAME(PKEY_CHANGE);
	NAME(SM_CHANGE);
	NAME(CLIENT_REREGISTER);
	NAME(GID_CHANGE);
	default:
		return "OTHER";
	}
#undef NAME
}

static void record_event(struct ib_event_handler *handler, struct ib_event *event)
{
	guard(mutex)(&records_lock);

	if (seen < MAX_RECORDS) {
		struct record *record = &records[seen];

		strscpy(record->device, dev_name(&event->device->dev));
		record->type = event->event;
		record->port = event->event == IB_EVENT_DEVICE_FATAL ? 0 : event->element.port_num;
	}
	seen++;
}

static struct ib_client client;

static int add_device(struct ib_device *device)
{
	struct ib_event_handler *handler = kzalloc(sizeof(*handler), GFP_KERNEL);

	if (!handler)
		return -ENOMEM;
	INIT_IB_EVENT_HANDLER(handler, device, record_event);
	ib_set_client_data(device, &client, handler);
	ib_register_event_handler(handler);
	return 0;
}

static void remove_device(struct ib_device *device, void *handler)
{
	ib_unregister_event_handler(handler);
	kfree(handler);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
	.no_kverbs_req = true,
};

static int show_records(struct seq_file *file, void *unused)
{
	/* The core delivers from this queue: include all that drivers have raised. */
	flush_workqueue(ib_wq);

	guard(mutex)(&records_lock);
	for (unsigned long i = 0; i < min(seen, MAX_RECORDS); i++)
		seq_printf(file, "%s %u %s\n", records[i].device, records[i].port,
			   event_name(records[i].type));
	if (seen > MAX_RECORDS)
		seq_printf(file, "%lu more were not kept\n", seen - MAX_RECORDS);
	return 0;
}

static int open_records(struct inode *inode, struct file *file)
{
	return single_open(file, show_records, NULL);
}

static ssize_t clear_records(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	flush_workqueue(ib_wq);

	guard(mutex)(&records_lock);
	seen = 0;
	return size;
}

static const struct proc_ops records_ops = {
	.proc_open = open_records,
	.proc_read = seq_read,
	.proc_write = clear_records,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

static int __init listener_init(void)
{
	int error;

	if (!proc_create(KBUILD_MODNAME, 0644, NULL, &records_ops))
		return -ENOMEM;
	error = ib_register_client(&client);
	if (error)
		remove_proc_entry(KBUILD_MODNAME, NULL);
	return error;
}

static void __exit listener_exit(void)
{
	ib_unregister_client(&client);
	remove_proc_entry(KBUILD_MODNAME, NULL);
}

module_init(listener_init);
module_exit(listener_exit);
MODULE_DESCRIPTION("Records InfiniBand asynchronous events for tests");
MODULE_LICENSE("GPL");
