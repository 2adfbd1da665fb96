// SPDX-License-Identifier: GPL-2.0

/* Callable forms of the inline functions and macros that the crate needs. */

#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/ioport.h>
#include <linux/irq.h>
#include <linux/irqdomain.h>
#include <linux/memory.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sched/mm.h>
#include <linux/semaphore.h>
#include <linux/spinlock.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>

#include "compat/compat.h"

#ifdef CONFIG_IBMEBUS
#include <asm/hvcall.h>
#include <asm/ibmebus.h>
#endif

/* Only Rust calls these, and bindgen reads the definitions themselves. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

#ifndef IB_RUST_VERSION
#define IB_RUST_VERSION "unknown"
#endif

MODULE_VERSION(IB_RUST_VERSION);

const char *support_version(void)
{
	return IB_RUST_VERSION;
}

unsigned long support_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

bool support_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags)
{
	return spin_trylock_irqsave(lock, *flags);
}

void support_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

/* The guards of IrqLock that a CPU holds, and its interrupt state from before the first. */
struct support_guards {
	unsigned long count;
	unsigned long flags;
};

struct support_guards *support_this_cpu_guards(void)
{
	static DEFINE_PER_CPU(struct support_guards, guards);

	return this_cpu_ptr(&guards);
}

const char *support_dev_name(const struct device *dev)
{
	return dev_name(dev);
}

void support_mb(void)
{
	mb();
}

void support_rmb(void)
{
	rmb();
}

void support_wmb(void)
{
	wmb();
}

void support_dma_rmb(void)
{
	dma_rmb();
}

void support_dma_wmb(void)
{
	dma_wmb();
}

void support_sema_init(struct semaphore *semaphore, int count)
{
	sema_init(semaphore, count);
}

void support_wait_var_event(const void *key, long timeout, bool (*is_done)(void *), void *context)
{
	wait_var_event_timeout((void *)key, is_done(context), timeout);
}

void support_wake_up_var(const void *key)
{
	smp_mb(); /* The waiter must see what has changed, or the waker must see the waiter. */
	wake_up_var((void *)key);
}

int support_dma_mapping_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

int support_pin_user_page(unsigned long address, struct page **page)
{
	return pin_user_pages_fast(address, 1, FOLL_WRITE | FOLL_LONGTERM, page);
}

struct pci_dev *support_pci_upstream_bridge(struct pci_dev *dev)
{
	return pci_upstream_bridge(dev);
}

bool support_pci_channel_offline(struct pci_dev *dev)
{
	return pci_channel_offline(dev);
}

struct page *support_try_alloc_zeroed_pages(unsigned int order)
{
	return alloc_pages(GFP_HIGHUSER | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL, order);
}

void *support_page_address(const struct page *page)
{
	return page_address(page);
}

void support_dma_sync_for_cpu(struct device *dev, dma_addr_t address, size_t size)
{
	dma_sync_single_for_cpu(dev, address, size, DMA_BIDIRECTIONAL);
}

void support_dma_sync_for_device(struct device *dev, dma_addr_t address, size_t size)
{
	dma_sync_single_for_device(dev, address, size, DMA_BIDIRECTIONAL);
}

unsigned int support_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void support_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned long support_totalram_pages(void)
{
	return totalram_pages();
}

void support_init_delayed_work_timer(struct delayed_work *work)
{
	timer_setup(&work->timer, delayed_work_timer_fn, TIMER_IRQSAFE);
}

bool support_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
				unsigned long delay)
{
	return queue_delayed_work(queue ?: system_dfl_long_wq, work, delay);
}

bool support_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
				unsigned long delay)
{
	return mod_delayed_work(queue ?: system_dfl_long_wq, work, delay);
}

struct workqueue_struct *support_alloc_reclaim_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND | WQ_MEM_RECLAIM, 1, name);
}

/* The mask that /proc/irq shows. A new one may be pending until the interrupt next fires. */
void support_irq_get_affinity(unsigned int irq, struct cpumask *mask)
{
	struct irq_desc *desc = irq_data_to_desc(irq_get_irq_data(irq));

	guard(raw_spinlock_irq)(&desc->lock);
	cpumask_copy(mask, irq_get_affinity_mask(irq));
#ifdef CONFIG_GENERIC_PENDING_IRQ
	if (irqd_is_setaffinity_pending(&desc->irq_data))
		cpumask_copy(mask, desc->pending_mask);
#endif
}

int support_irq_set_affinity(unsigned int irq, const struct cpumask *mask)
{
	return cpumask_empty(mask) ? 0 : irq_set_affinity(irq, mask);
}

void support_local_bh_disable(void)
{
	local_bh_disable();
}

void support_local_bh_enable(void)
{
	local_bh_enable();
}

int support_walk_system_ram(void *context, int (*visit)(struct resource *, void *))
{
	return walk_iomem_res_desc(IORES_DESC_NONE, IORESOURCE_SYSTEM_RAM | IORESOURCE_BUSY, 0,
				   U64_MAX, context, visit);
}

int support_register_memory_notifier(struct notifier_block *block)
{
	return register_memory_notifier(block);
}

void support_unregister_memory_notifier(struct notifier_block *block)
{
	unregister_memory_notifier(block);
}

#ifdef CONFIG_IBMEBUS
int support_ibmebus_register_driver(struct platform_driver *driver)
{
	return ibmebus_register_driver(driver);
}

void support_ibmebus_unregister_driver(struct platform_driver *driver)
{
	ibmebus_unregister_driver(driver);
}

unsigned int support_map_interrupt_source(u32 source)
{
	return irq_create_mapping(NULL, source);
}

unsigned long support_linear_map_base(void)
{
	return (unsigned long)phys_to_virt(0);
}

long support_hcall9(unsigned long opcode, unsigned long *r)
{
	return plpar_hcall9(opcode, r, r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8]);
}
#endif
