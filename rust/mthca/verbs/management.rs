// SPDX-License-Identifier: GPL-2.0

//! Which MADs go to the firmware, and which to the kernel's agents.

use super::Device;
use crate::{objects::port::agent::succeeded, transport::family::Family};
use kernel::prelude::*;
use mad::{AttributeId, Class, Lid, Mad, Method, Status};
use rdma::{MadOutcome, MadProcessing, MadRequest};

/// The classes of the vendor's own tools.
const VENDOR_CLASSES: [Class; 2] = [Class(0x09), Class(0x0a)];

fn is_for_firmware(mad: &Mad) -> bool {
    let (class, attribute) = (mad.class(), mad.attribute_id());
    let is_query = matches!(mad.method(), Method::GET | Method::SET);
    if class.is_subnet_management() {
        // SMInfo is for a subnet manager on this host.
        (is_query || mad.method() == Method::TRAP_REPRESS)
            && attribute != AttributeId::SM_INFO
            && !attribute.is_vendor_smp()
    } else {
        is_query && (class == Class::PERFORMANCE || VENDOR_CLASSES.contains(&class))
    }
}

impl<F: Family> MadProcessing for Device<F> {
    fn process_mad(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome> {
        let mad = request.mad;
        // The firmware's own traps arrive as if from LID 0.
        if mad.method() == Method::TRAP && request.origin.is_some_and(|it| it.source_lid == Lid(0))
        {
            let (lid, sl) = self.ports.manager(request.port)?;
            return Ok(MadOutcome::Forward { lid, sl });
        }
        if !is_for_firmware(mad) || !self.ports.process_mad(request, reply)? {
            return Ok(MadOutcome::Unclaimed);
        }
        if mad.method() == Method::TRAP_REPRESS {
            return Ok(MadOutcome::Consumed);
        }

        if mad.class().is_subnet_management()
            && mad.attribute_id() == AttributeId::NODE_DESCRIPTION
            && succeeded(reply)
        {
            reply.set_smp_data(*self.description.lock());
        }
        if mad.class() == Class::SUBNET_DIRECTED_ROUTE {
            reply.set_status(Status(reply.status().0 | Status::RETURNING.0));
        }
        Ok(MadOutcome::Reply)
    }
}
