// SPDX-License-Identifier: GPL-2.0

//! An event handle cannot outlive its registration.

use rdma::{Provider, Registration};

fn unregister<T: Provider>(registration: Registration<T>) {
    let events = registration.events();
    events.fatal();
    drop(registration); // error E0505
    #[cfg(misuse)]
    events.fatal();
}
