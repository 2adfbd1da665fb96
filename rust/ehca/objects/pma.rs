// SPDX-License-Identifier: GPL-2.0

//! A port's counters for sysfs, fetched from firmware's performance management agent (PMA).

use crate::hw::{
    pma::{self, Cache},
    port_cache::PortCache,
};
use kernel::{
    new_condvar,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult},
    time::{msecs_to_jiffies, Delta, Instant, Monotonic},
};
use rdma::{Mad, MadDestination, MadRequest, Qpn, ResponseHandler};
use support::{new_irq_lock, sync::IrqLock};

#[pin_data]
pub(crate) struct PmaClient {
    /// Time 0 of the cache.
    epoch: Instant<Monotonic>,
    #[pin]
    cache: IrqLock<Cache>,
    #[pin]
    query_ended: CondVar,
}

impl PmaClient {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let client = pin_init!(Self {
            epoch: Instant::now(),
            cache <- new_irq_lock!(Cache::new(), "ehca::pma"),
            query_ended <- new_condvar!("ehca::query_ended"),
        });
        Arc::pin_init(client, GFP_KERNEL)
    }

    fn now(&self) -> i64 {
        self.epoch.elapsed().as_millis()
    }

    pub(crate) fn port_changed(&self) {
        self.cache.lock().forgive();
    }

    /// Answers a request that `ib_core` has made up for sysfs.
    ///
    /// This waits for the MAD layer, so it must never be called for a MAD that has been received.
    pub(crate) fn answer(
        this: &Arc<Self>,
        request: &MadRequest<'_>,
        (port, agent): (&PortCache, Option<Qpn>),
        reply: &mut Mad,
    ) {
        if let Some((qpn, pkey_index)) = agent.zip(pma::pkey_index(port)) {
            if this.cache.lock().begin_query(this.now()) {
                let to = MadDestination {
                    lid: port.lid,
                    sl: 0,
                    qpn,
                    pkey_index,
                };
                // The query is built in the reply's buffer, since a second MAD would take too much
                // stack.
                pma::write_query(reply, request.port);
                let timeout = Delta::from_millis(pma::TIMEOUT_MS);
                if request.query(reply, &to, timeout, this.clone()).is_err() {
                    this.ended(None);
                }
            }
            this.wait();
        }
        this.cache.lock().answer(request.mad, reply);
    }

    /// Waits for the open query. After a timeout or a signal, the last values serve.
    fn wait(&self) {
        let mut cache = self.cache.lock();
        while let Some(left) = cache.patience(self.now()) {
            let jiffies = msecs_to_jiffies(left as u32);
            let result = self
                .query_ended
                .wait_interruptible_timeout(&mut cache, jiffies);
            if !matches!(result, CondVarTimeoutResult::Woken { .. }) {
                break;
            }
        }
    }
}

impl ResponseHandler for PmaClient {
    fn ended(&self, response: Option<&Mad>) {
        self.cache.lock().end_query(response);
        self.query_ended.notify_all();
    }
}
