// SPDX-License-Identifier: GPL-2.0
/* Functions for the inline functions and macros that the rdma crate needs. */

#include <linux/kmemleak.h>
#include <linux/netdevice.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

#include "compat/compat.h"

/* Only Rust calls these, through the declarations that bindgen makes of them. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

struct ib_device *rust_rdma_alloc_device(size_t size, struct net *net)
{
	return _ib_alloc_device(size, net ?: &init_net);
}

struct net *rust_rdma_device_maybe_get_net(struct ib_device *device)
{
	return maybe_get_net(rdma_dev_net(device));
}

void rust_rdma_put_net(struct net *net)
{
	put_net(net);
}

struct mutex *rust_rdma_client_mutex(void)
{
	static DEFINE_MUTEX(rdma_client_mutex);

	return &rdma_client_mutex;
}

void rust_rdma_flush_events(void)
{
	flush_workqueue(ib_wq);
}

void rust_rdma_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

unsigned int rust_rdma_restrack_references(const struct rdma_restrack_entry *res)
{
	return kref_read(&res->kref);
}

void rust_rdma_not_leak(const void *memory)
{
	kmemleak_not_leak(memory);
}

void rust_rdma_hlist_add_head(struct hlist_node *node, struct hlist_head *head)
{
	hlist_add_head(node, head);
}

void rust_rdma_hlist_del_init(struct hlist_node *node)
{
	hlist_del_init(node);
}

struct device *rust_rdma_device_dev(struct ib_device *device)
{
	return &device->dev;
}

struct ib_device *rust_rdma_dev_device(struct device *dev)
{
	return rdma_device_to_ibdev(dev);
}

void rust_rdma_attribute_init(struct device_attribute *attribute, const char *name,
			      ssize_t (*show)(struct device *, struct device_attribute *, char *))
{
	*attribute = (struct device_attribute){ .attr = { .name = name, .mode = 0444 }, .show = show };
	sysfs_attr_init(&attribute->attr);
}

void rust_rdma_attribute_group_init(struct attribute_group *group, struct attribute **attributes)
{
	group->attrs = attributes;
}

struct ib_ucontext *rust_rdma_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

int rust_rdma_udata_read(struct ib_udata *udata, void *request, size_t size)
{
	return copy_struct_from_user(request, size, udata->inbuf, udata->inlen);
}

int rust_rdma_udata_write(struct ib_udata *udata, const void *response, size_t size)
{
	return copy_struct_to_user(udata->outbuf, udata->outlen, response, size, NULL);
}

struct ib_umem *rust_rdma_umem_get(struct ib_device *device, unsigned long address, size_t size,
				   int access)
{
	return ib_umem_get_va(device, address, size, access);
}

unsigned long rust_rdma_umem_best_page_size(struct ib_umem *umem, unsigned long sizes, u64 iova)
{
	return ib_umem_find_best_pgsz(umem, sizes, iova);
}

struct scatterlist *rust_rdma_sg_chain_ptr(struct scatterlist *link)
{
	return sg_chain_ptr(link);
}

void *rust_rdma_sg_virt(struct scatterlist *entry)
{
	return sg_virt(entry);
}

void rust_rdma_umem_release(struct ib_umem *umem)
{
	ib_umem_release(umem);
}

int rust_rdma_mmap_uncached(struct ib_ucontext *context, struct vm_area_struct *vma,
			    unsigned long pfn)
{
	return rdma_user_mmap_io(context, vma, pfn, vma->vm_end - vma->vm_start,
				 pgprot_noncached(vma->vm_page_prot), NULL);
}

const struct ib_mad *rust_rdma_received_mad(const struct ib_mad_recv_wc *completion)
{
	return completion->recv_buf.mad;
}

struct net_device *rust_rdma_netdev_get(const char *name)
{
	return dev_get_by_name(&init_net, name);
}

void rust_rdma_netdev_hold(struct net_device *netdev)
{
	dev_hold(netdev);
}

void rust_rdma_netdev_put(struct net_device *netdev)
{
	dev_put(netdev);
}

const unsigned char *rust_rdma_netdev_address(const struct net_device *netdev)
{
	return netdev->dev_addr;
}
