// SPDX-License-Identifier: GPL-2.0

//! Tests the parts of the `support` crate that need no device, and logs the results.

use core::ptr::NonNull;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{atomic::Atomic, Arc},
    time::{delay::fsleep, Delta},
};
use support::{
    inline::InlineAtomic,
    log::RateLimit,
    memory::View,
    new_irq_lock, new_work,
    param::Text,
    sync::{lock_irqsave, Completion, IrqLock, Semaphore, Users},
    table::NumberTable,
    work::Work,
};

module! {
    type: SupportTest,
    name: "support_test",
    description: "Tests of the support crate",
    license: "GPL",
}

support::module_params! {
    static NUMBER: i32 = 7, "number", 0o644, "a number, which loading doubles";
    static FLAG: bool = false, "flag", 0o444, "a flag, which loading inverts";
    static NAME: Text = Text::new(c"none"), "name", 0o444, "a string, which loading logs";
}

/// For what must not happen, or must time out.
const BRIEF: Delta = Delta::from_millis(30);
/// For what must happen.
const PATIENT: Delta = Delta::from_secs(60);

macro_rules! ensure {
    ($condition:expr) => {
        if !$condition {
            pr_info!("# line {}: {}\n", line!(), stringify!($condition));
            return Err(EINVAL);
        }
    };
}

/// A second thread of control, and ways to meet it.
#[pin_data]
struct Peer {
    #[pin]
    work: Work,
    #[pin]
    reached: Completion,
    #[pin]
    permit: Semaphore,
    #[pin]
    table: NumberTable<Arc<Atomic<u32>>>,
    users: Users,
    count: Atomic<u32>,
}

impl Peer {
    fn new() -> Result<Arc<Self>> {
        let peer = pin_init!(Self {
            work <- new_work!("Peer::work"),
            reached <- Completion::new(),
            permit <- Semaphore::new(1),
            table <- NumberTable::new(),
            users: Users::none(),
            count: Atomic::new(0),
        });
        Arc::pin_init(peer, GFP_KERNEL)
    }

    /// Runs `test` while the work's action is `action`.
    fn with(action: fn(&Self), test: fn(&Self) -> Result) -> Result {
        let peer = Self::new()?;
        let other = peer.clone();
        peer.work.start(move || action(&other))?;
        let result = test(&peer);
        peer.work.stop();
        ensure!(Arc::into_unique_or_drop(peer).is_some());
        result
    }

    fn step(&self) {
        self.count.store_release(self.count.load_acquire() + 1);
    }
}

fn windows() -> Result {
    let mut memory = [0u64; 4];
    // SAFETY: The array is initialised, and is not used again.
    let view = unsafe { View::from_raw(NonNull::from(&mut memory).cast(), 32) };
    let mut bytes = [0; 8];

    view.block::<16>(16)?.write(8, 0x0102_0304_0506_0708u64);
    view.read_bytes(24, &mut bytes)?;
    ensure!(bytes == [1, 2, 3, 4, 5, 6, 7, 8]);
    ensure!(view.read::<u16>(30)? == 0x0708);
    view.view(24, 4)?.fill(0xff);
    ensure!(view.read::<u64>(24)? == 0xffff_ffff_0506_0708);

    for offset in [2, 30, 32, usize::MAX - 3] {
        ensure!(view.read::<u32>(offset).is_err() && view.write(offset, 0u32).is_err());
    }
    ensure!(view.block::<16>(24).is_err() && view.block::<8>(4).is_err());
    ensure!(view.view(1, usize::MAX).is_err() && view.write_bytes(25, &bytes).is_err());

    view.fill(0);
    view.blocks::<4>(12)?.for_each(|it| it.write(0, u32::MAX));
    ensure!(view.read::<u32>(0)? & view.read::<u32>(12)? == u32::MAX);
    // What is left of the view is no whole entry.
    ensure!(view.read::<u32>(24)? == 0);
    ensure!(view.blocks::<16>(8).is_err() && view.blocks::<8>(12).is_err());
    Ok(())
}

/// Whether this CPU takes no interrupts.
#[cfg(CONFIG_X86_64)]
fn interrupts_are_off() -> bool {
    const INTERRUPT_FLAG: u64 = 1 << 9;
    let flags: u64;
    // SAFETY: This reads the flags, and leaves the stack as it was.
    unsafe { core::arch::asm!("pushfq", "pop {}", out(reg) flags) };
    flags & INTERRUPT_FLAG == 0
}

/// Whether this CPU takes no interrupts. The lab's kernels do not mask them by priority.
#[cfg(CONFIG_ARM64)]
fn interrupts_are_off() -> bool {
    const IRQ_MASK: u64 = 1 << 7;
    let masks: u64;
    // SAFETY: This only reads the CPU's exception masks.
    unsafe { core::arch::asm!("mrs {}, daif", out(reg) masks) };
    masks & IRQ_MASK != 0
}

fn locks() -> Result {
    let first = KBox::<IrqLock<u8>>::pin_init(new_irq_lock!(0), GFP_KERNEL)?;
    let second = KBox::<IrqLock<u8>>::pin_init(new_irq_lock!(0), GFP_KERNEL)?;
    let (outer, inner) = (first.lock(), second.lock());
    drop(outer);
    ensure!(interrupts_are_off());
    drop(inner);
    ensure!(!interrupts_are_off());
    {
        // SAFETY: No other guard is dropped in this block, and none is created.
        let mut value = unsafe { lock_irqsave(&second) };
        *value = 1;
        ensure!(interrupts_are_off() && second.try_lock().is_none());
    }
    ensure!(second.try_lock().is_some_and(|value| *value == 1));
    Ok(())
}

fn timeouts() -> Result {
    let peer = Peer::new()?;
    peer.reached.complete();
    peer.reached.wait_timeout(BRIEF)?;
    ensure!(peer.reached.wait_timeout(BRIEF) == Err(ETIMEDOUT));
    ensure!(peer.reached.wait_timeout(Delta::from_millis(-1)) == Err(ETIMEDOUT));
    Ok(())
}

fn permits_exclude() -> Result {
    const ROUNDS: u32 = 50;
    // A step is lost if the other thread takes one while this one sleeps.
    fn take_turns(peer: &Peer) {
        for _ in 0..ROUNDS {
            let _permit = peer.permit.acquire();
            let count = peer.count.load_acquire();
            fsleep(Delta::from_millis(1));
            peer.count.store_release(count + 1);
        }
    }
    Peer::with(take_turns, |peer| {
        let permit = peer.permit.acquire();
        peer.work.queue();
        fsleep(BRIEF);
        ensure!(peer.count.load_acquire() == 0);
        drop(permit);
        take_turns(peer);
        peer.work.flush();
        ensure!(peer.count.load_acquire() == 2 * ROUNDS);
        Ok(())
    })
}

fn periodic_work_stops() -> Result {
    let tick = |peer: &Peer| {
        peer.step();
        peer.work.queue_after(Delta::from_millis(1));
    };
    Peer::with(tick, |peer| {
        ensure!(peer.work.start(|| ()) == Err(EBUSY));
        peer.work.queue();
        read_poll_timeout(
            || Ok(peer.count.load_acquire()),
            |count| *count >= 3,
            BRIEF,
            PATIENT,
        )?;
        peer.work.stop();
        let count = peer.count.load_acquire();
        peer.work.queue();
        fsleep(BRIEF);
        ensure!(peer.count.load_acquire() == count);
        Ok(())
    })
}

fn work_is_flushed() -> Result {
    Peer::with(Peer::step, |peer| {
        peer.work.flush();
        ensure!(peer.count.load_acquire() == 0);
        peer.work.queue_after(PATIENT);
        peer.work.flush();
        ensure!(peer.count.load_acquire() == 1);
        Ok(())
    })
}

fn removal_waits_for_readers() -> Result {
    let read = |peer: &Peer| {
        peer.table.with(5, |object| {
            peer.reached.complete();
            fsleep(BRIEF);
            object.store_release(1);
        });
    };
    Peer::with(read, |peer| {
        let object = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        peer.table.reserve(5)?;
        ensure!(peer.table.reserve(5) == Err(EEXIST) && peer.table.get(5).is_none());
        peer.table.publish(5, object.clone());
        peer.work.queue();
        peer.reached.wait_timeout(PATIENT)?;
        peer.table.withdraw(5, || ());
        ensure!(object.load_acquire() == 1 && peer.table.get(5).is_none());
        peer.table.release(5);
        peer.table.reserve(5)
    })?;
    closing_waits_for_users()
}

fn closing_waits_for_users() -> Result {
    let user = |peer: &Peer| {
        let _admitted = peer.users.enter();
        peer.reached.complete();
        fsleep(BRIEF);
        peer.step();
    };
    Peer::with(user, |peer| {
        peer.work.queue();
        peer.reached.wait_timeout(PATIENT)?;
        peer.users.close();
        ensure!(peer.users.enter().is_err());
        peer.users.wait_until_idle();
        ensure!(peer.count.load_acquire() == 1 && !peer.users.close());
        Ok(())
    })
}

fn rate_limit() -> Result {
    let limit = RateLimit::new();
    // A stalled guest may reach a second interval.
    ensure!((10..=20).contains(&(0..100).filter(|_| limit.admit()).count()));
    Ok(())
}

struct SupportTest;

impl kernel::Module for SupportTest {
    fn init(_: &'static ThisModule) -> Result<Self> {
        macro_rules! run {
            ($($test:ident),*) => {$(
                let verdict = if $test().is_ok() { "ok" } else { "not ok" };
                pr_info!("{verdict} {}\n", stringify!($test));
            )*};
        }
        run!(
            windows,
            locks,
            timeouts,
            permits_exclude,
            periodic_work_stops,
            work_is_flushed,
            removal_waits_for_readers,
            rate_limit
        );
        pr_info!("name {}\n", NAME.get().as_c_str());
        NUMBER.set(NUMBER.get().wrapping_mul(2));
        FLAG.set(!FLAG.get());
        Ok(Self)
    }
}
