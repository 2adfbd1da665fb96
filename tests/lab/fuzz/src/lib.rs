// SPDX-License-Identifier: GPL-2.0

//! What `make fuzz` feeds to the lab's parsers. An input's first byte chooses the parser.

use fabric::{Adapter, AdapterSpec, Config, Context, Fabric, Identity, PortSpec, Slot, Topology};
use packet::{DEFAULT_PKEY, Deth, Lrh, MANAGEMENT_VL, Mad, PERMISSIVE_LID, Packet};

/// Whatever parses must encode to the same length, and come back the same.
fn packet(bytes: &[u8]) {
    for packet in [Packet::parse(bytes), Packet::parse_unchecked(bytes)]
        .into_iter()
        .flatten()
    {
        let wire = packet.encode().unwrap();
        assert!([bytes.len(), bytes.len() + 6].contains(&wire.len()));
        assert_eq!(Packet::parse(&wire), Ok(packet));
    }
}

struct Silent;

impl Adapter for Silent {
    fn receive(&mut self, _: &mut Context<'_>, _: u8, _: Packet) {}
}

/// Sends subnet management packets into a new subnet, whose agents must send nothing malformed.
fn agents(bytes: &[u8]) {
    let fabric = Fabric::new(Config::default()).unwrap();
    let spec = AdapterSpec {
        identity: Identity::default(),
        ports: 2,
        port: PortSpec::default(),
        autonomous_sma: true,
    };
    let adapter = fabric.add_adapter(&Slot::default(), spec, Silent).unwrap();
    adapter.with(|_, cx| (1..=2).for_each(|port| cx.enable_port(port, true)));
    for chunk in bytes.chunks(Mad::LEN) {
        let mut mad = chunk.to_vec();
        mad.resize(Mad::LEN, 0);
        let lrh = Lrh {
            vl: MANAGEMENT_VL,
            sl: 0,
            dlid: PERMISSIVE_LID,
            slid: PERMISSIVE_LID,
        };
        adapter.with(|_, cx| {
            cx.process_mad(1, &Mad::parse(&mad).unwrap(), fabric::Origin::Untrusted);
            cx.send(
                1,
                Packet::datagram(lrh, DEFAULT_PKEY, 0, Deth::default(), mad),
            );
        });
    }
    assert_eq!(fabric.violations(), [""; 0]);
}

/// libFuzzer's entry point.
///
/// # Safety
///
/// `data` must point to `size` bytes.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
pub unsafe extern "C" fn test_one_input(data: *const u8, size: usize) -> i32 {
    // SAFETY: by the caller's promise.
    match unsafe { std::slice::from_raw_parts(data, size) } {
        [b'p', rest @ ..] => packet(rest),
        [b'a', rest @ ..] => agents(rest),
        [b't', rest @ ..] => _ = Topology::parse(rest),
        _ => {}
    }
    0
}
