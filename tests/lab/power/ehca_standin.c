// SPDX-License-Identifier: GPL-2.0
/*
 * Stands in for a hypervisor that has an eHCA. Only the lab's kernel has it.
 *
 * QEMU knows no eHCA. This file sits below plpar_hcall9() and ioremap(), so
 * that the module above it is the one that a real partition would load, and
 * passes calls and register accesses to the model over a virtual terminal.
 * Further terminals lend their interrupts to the event queues: the model sends
 * a byte, and QEMU raises a real XICS interrupt.
 *
 * tests/lab/launcher/src/power/link.rs is the other end.
 */

#include <linux/init.h>
#include <linux/of.h>
#include <linux/spinlock.h>
#include <linux/stdarg.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include <asm/ehca_standin.h>
#include <asm/hvcall.h>
#include <asm/hvconsole.h>
#include <asm/machdep.h>
#include <asm/sstep.h>

#define LINK_TERMINAL		0x71000012
#define FIRST_SOURCE_TERMINAL	0x71000013

/* As the model numbers its interrupt sources. */
#define FIRST_SOURCE		0x1000
#define SOURCES			4

/* Where the register pages appear to be. Nothing else is there. */
#define REGISTERS_BASE		0x710000100000UL
#define REGISTERS_SIZE		SZ_16M

enum request { REQUEST_CALL, REQUEST_READ, REQUEST_WRITE };
enum resource_type { RESOURCE_QP = 1, RESOURCE_CQ, RESOURCE_EQ };

/* Index of a register in the call block, which holds r3 to r12. */
#define R(number) ((number) - 3)

static DEFINE_RAW_SPINLOCK(link_lock);
static unsigned long call_block[R(12) + 1];
static u32 hardware_irqs[SOURCES];
/* Addresses that are never mapped, so that every access faults. */
static unsigned long window;

long plpar_hcall9_hypervisor(unsigned long opcode, unsigned long *outputs, ...);

/* A write gets no answer, so it is posted, as on a bus. */
static u64 exchange(enum request request, u64 address, u64 value)
{
	u64 message[2] = { (u64)request << 56 | address, value };
	u8 answer[2 * sizeof(message)];
	size_t length = 0;

	lockdep_assert_held(&link_lock);
	while (hvc_put_chars(LINK_TERMINAL, (u8 *)message, sizeof(message)) == -EAGAIN)
		cpu_relax();
	if (request == REQUEST_WRITE)
		return 0;

	while (length < sizeof(value)) {
		u64 piece[2];
		ssize_t count = hvc_get_chars(LINK_TERMINAL, (u8 *)piece, sizeof(piece));

		memcpy(answer + length, piece, count);
		length += count;
	}
	memcpy(&value, answer, sizeof(value));
	return value;
}

/* A terminal interrupts only when input arrives while it has none. */
static void rearm_interrupts(void)
{
	u64 bytes[2];

	for (int source = 0; source < SOURCES; source++)
		while (hvc_get_chars(FIRST_SOURCE_TERMINAL + source, (u8 *)bytes, sizeof(bytes)))
			cpu_relax();
}

static void translate_outputs(enum resource_type type, unsigned long *block)
{
	if (type == RESOURCE_QP)
		block[R(10)] += REGISTERS_BASE;
	else if (type == RESOURCE_CQ)
		block[R(9)] += REGISTERS_BASE;
	else if (type == RESOURCE_EQ && block[R(9)] - FIRST_SOURCE < SOURCES)
		block[R(9)] = hardware_irqs[block[R(9)] - FIRST_SOURCE];
}

static long call_model(unsigned long opcode, unsigned long *outputs, const unsigned long *inputs)
{
	unsigned long *block = call_block;
	u8 type;

	guard(raw_spinlock_irqsave)(&link_lock);
	block[R(3)] = opcode;
	memcpy(&block[R(4)], inputs, PLPAR_HCALL9_BUFSIZE * sizeof(*inputs));
	type = block[R(5)];
	for (int source = 0; opcode == H_QUERY_INT_STATE && source < SOURCES; source++)
		if (block[R(5)] == hardware_irqs[source])
			block[R(5)] = FIRST_SOURCE + source;

	rearm_interrupts();
	exchange(REQUEST_CALL, __pa(block), 0);

	if (opcode == H_ALLOC_RESOURCE && block[R(3)] == H_SUCCESS)
		translate_outputs(type, block);
	memcpy(outputs, &block[R(4)], PLPAR_HCALL9_BUFSIZE * sizeof(*outputs));
	return block[R(3)];
}

long plpar_hcall9(unsigned long opcode, unsigned long outputs[static PLPAR_HCALL9_BUFSIZE], ...)
{
	unsigned long r[PLPAR_HCALL9_BUFSIZE];
	va_list arguments;

	/* Like the assembly that this replaces, it takes nine whatever was passed. */
	va_start(arguments, outputs);
	for (int i = 0; i < ARRAY_SIZE(r); i++)
		r[i] = va_arg(arguments, unsigned long);
	va_end(arguments);

	if (window && ((opcode >= H_RESET_EVENTS && opcode <= H_ERROR_DATA) ||
		       opcode == H_QUERY_INT_STATE))
		return call_model(opcode, outputs, r);
	return plpar_hcall9_hypervisor(opcode, outputs, r[0], r[1], r[2], r[3], r[4], r[5], r[6],
				       r[7], r[8]);
}

void __iomem *ehca_standin_map(phys_addr_t address)
{
	if (!window || address - REGISTERS_BASE >= REGISTERS_SIZE)
		return NULL;
	return (void __iomem *)(window + address - REGISTERS_BASE);
}

bool ehca_standin_owns(unsigned long address)
{
	return window && address - window < REGISTERS_SIZE;
}

bool ehca_standin_emulate(struct pt_regs *regs, unsigned long address)
{
	struct instruction_op op;

	if (user_mode(regs) || !ehca_standin_owns(address))
		return false;
	if (analyse_instr(&op, regs, ppc_inst_read((u32 *)regs->nip)) ||
	    GETSIZE(op.type) != sizeof(u64) || (op.type & UPDATE))
		return false;

	guard(raw_spinlock_irqsave)(&link_lock);
	if (GETTYPE(op.type) == STORE) {
		/* The value is already in the order in which it would be stored. */
		exchange(REQUEST_WRITE, address - window, op.val);
	} else if (GETTYPE(op.type) == LOAD) {
		u64 value = exchange(REQUEST_READ, address - window, 0);

		regs->gpr[op.reg] = op.type & BYTEREV ? swab64(value) : value;
	} else {
		return false;
	}
	regs_add_return_ip(regs, sizeof(u32));
	return true;
}

static int __init ehca_standin_init(void)
{
	struct vm_struct *area;

	for (int source = 0; source < SOURCES; source++) {
		char path[32];

		snprintf(path, sizeof(path), "/vdevice/vty@%x", FIRST_SOURCE_TERMINAL + source);
		struct device_node *node __free(device_node) = of_find_node_by_path(path);

		if (of_property_read_u32(node, "interrupts", &hardware_irqs[source]))
			return -ENODEV;
	}
	area = get_vm_area(REGISTERS_SIZE, VM_IOREMAP);
	if (!area)
		return -ENOMEM;
	window = (unsigned long)area->addr;
	pr_info("ehca_standin: eHCA calls go to the lab's model\n");
	return 0;
}
machine_device_initcall(pseries, ehca_standin_init);
