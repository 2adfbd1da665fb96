/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The floor of the three data-path verbs: the lock, the stores of a descriptor with one
 * segment, and the doorbell, as a mem-free card wants them. Nothing is checked or looked up,
 * and the ring and the doorbell are plain memory. The report counts each floor_ function.
 */

#define FLOOR_ENTRIES	64

struct floor_wqe {
	__be32 next, next_size, flags, immediate;
	__be32 length, lkey;
	__be64 address;
	__be32 rest[8];
};

struct floor_cqe {
	__be32 qpn, unused, source_qpn;
	u8 sl, path_bits;
	__be16 slid, pkey_index, unused2;
	__be32 length, wqe;
	u8 opcode, is_send, unused3, owner;
};

static struct floor_queue {
	/* Guards the rest. */
	spinlock_t lock;
	u32 index, qpn;
	__be32 record;
	u64 doorbell, ids[FLOOR_ENTRIES];
	struct floor_wqe wqes[FLOOR_ENTRIES];
	struct floor_cqe cqes[FLOOR_ENTRIES];
} floor_queue = { .lock = __SPIN_LOCK_UNLOCKED(floor_queue.lock) };

static __always_inline struct floor_wqe *floor_fill(struct floor_queue *queue, u32 index, u64 id,
						    const struct ib_sge *sge)
{
	struct floor_wqe *wqe = &queue->wqes[index % FLOOR_ENTRIES];

	wqe->length = cpu_to_be32(sge->length);
	wqe->lkey = cpu_to_be32(sge->lkey);
	wqe->address = cpu_to_be64(sge->addr);
	queue->ids[index % FLOOR_ENTRIES] = id;
	return wqe;
}

static __always_inline void floor_publish(struct floor_queue *queue, u32 index)
{
	queue->index = index;
	/* The entries come before their count. */
	dma_wmb();
	WRITE_ONCE(queue->record, cpu_to_be32(index));
}

static noinline void floor_post_send(struct floor_queue *queue, const struct ib_send_wr *wr)
{
	u32 index, first;

	guard(spinlock_irqsave)(&queue->lock);
	for (index = first = queue->index; wr; wr = wr->next, index++) {
		struct floor_wqe *previous = &queue->wqes[(index - 1) % FLOOR_ENTRIES];

		floor_fill(queue, index, wr->wr_id, wr->sg_list)->flags = cpu_to_be32(wr->send_flags);
		previous->next = cpu_to_be32(index % FLOOR_ENTRIES * sizeof(*previous) | wr->opcode);
		/* The size makes the link valid. */
		dma_wmb();
		previous->next_size = cpu_to_be32(2);
	}
	floor_publish(queue, index);
	WRITE_ONCE(queue->doorbell, swab64((u64)((index - first) << 24 | first << 8) << 32 | queue->qpn));
}

static noinline void floor_post_recv(struct floor_queue *queue, const struct ib_recv_wr *wr)
{
	u32 index;

	guard(spinlock_irqsave)(&queue->lock);
	for (index = queue->index; wr; wr = wr->next, index++)
		floor_fill(queue, index, wr->wr_id, wr->sg_list);
	floor_publish(queue, index);
}

static noinline void floor_poll_cq(struct floor_queue *queue, struct ib_wc *wc, int count)
{
	u32 index;

	guard(spinlock_irqsave)(&queue->lock);
	for (index = queue->index; count; count--, wc++, index++) {
		struct floor_cqe *cqe = &queue->cqes[index % FLOOR_ENTRIES];

		if (READ_ONCE(cqe->owner))
			break;
		/* The owner comes before the contents. */
		dma_rmb();
		wc->wr_id = queue->ids[be32_to_cpu(cqe->wqe) / sizeof(struct floor_wqe) % FLOOR_ENTRIES];
		wc->qp = (void *)queue;
		wc->status = IB_WC_SUCCESS;
		wc->opcode = cqe->opcode;
		wc->wc_flags = cqe->path_bits >> 7;
		if (!cqe->is_send) {
			wc->byte_len = be32_to_cpu(cqe->length);
			wc->src_qp = be32_to_cpu(cqe->source_qpn) & 0xffffff;
			wc->slid = be16_to_cpu(cqe->slid);
			wc->pkey_index = be16_to_cpu(cqe->pkey_index);
			wc->sl = cqe->sl >> 4;
			wc->dlid_path_bits = cqe->path_bits & 0x7f;
		}
		WRITE_ONCE(cqe->owner, 0x80);
	}
	floor_publish(queue, index);
}

/* Makes @batch completions of sends ready for floor_poll_cq(), and as many of receives. */
static void ready_floor_cqes(struct floor_queue *queue, int batch)
{
	for (int i = 0; i < 2 * batch; i++)
		queue->cqes[(queue->index + i) % FLOOR_ENTRIES] = (struct floor_cqe){ .is_send = i < batch };
}
