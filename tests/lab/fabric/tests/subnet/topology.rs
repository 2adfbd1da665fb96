// SPDX-License-Identifier: GPL-2.0

//! Topology files.

use fabric::{Config, Fabric, Topology};
use packet::mad::Field;

use crate::probe::*;

const CHASSIS: &str = include_str!("fixtures/chassis.topology");
pub const SITE: &str = include_str!("../../../../topology/fixtures/site.topology");
const IBSIM: &str = "Switch 8 \"s\"\n[1] \"a\"[1]\n[2] \"b\"[2] w=1\n\nHca 2 \"a\"\n[1] \"s\"[1]\n\nHca 2 \"b\"\n[2] \"s\"[2]\n";

pub fn build(bytes: &[u8], places: &[(&str, &str)]) -> Result<Fabric, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let places = places
        .iter()
        .map(|&(guest, host)| (guest.into(), host.into()))
        .collect();
    Fabric::new(Config {
        topology: Some(file.path().into()),
        places,
        ..Config::default()
    })
}

/// The type, GUID and description of the node at the end of a path, and its link's codes.
fn survey(probe: &Probe, path: &[u8]) -> String {
    let node = probe.get(path, NODE_INFO, 0);
    let port = probe.get(path, PORT_INFO, node[36].into());
    let description = String::from_utf8(probe.get(path, NODE_DESCRIPTION, 0)).unwrap();
    let link = [Field(248, 8), Field(280, 4), Field(496, 4)].map(|field| field.get(&port));
    format!(
        "{} {:x} {} {link:?}",
        node[2],
        Field(160, 64).get(&node),
        description.trim_end_matches('\0')
    )
}

#[test]
fn a_file_gives_one_subnet_however_it_was_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CHASSIS}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let files: [Vec<u8>; 8] = [
        CHASSIS.into(),
        format!("\u{feff}{}", CHASSIS.replace('\n', "\r\n")).into(),
        CHASSIS.replace('\n', "\r").into(),
        CHASSIS.replace('\n', " \n\n# note\n  ").into(),
        CHASSIS.replace('\t', " \u{a0}").into(),
        CHASSIS.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in files {
        let probe = Probe::attach(&build(&file, &[]).unwrap(), 1, false).unwrap();
        assert_eq!(
            [&[][..], &[1], &[1, 2], &[1, 23], &[1, 23, 2], &[1, 23, 3]]
                .map(|path| survey(&probe, path)),
            [
                "1 2c90200228d2a node1 [2, 1, 0]",
                "2 2c9020040b1c8 leaf \"A\" lid 9 12xSDR [2, 1, 0]",
                "1 2c90200228e01 béta # [1] HCA-1 [2, 2, 0]",
                "2 8f10400400e2d spine #1 [2, 4, 0]",
                "1 2c90300001001 gamma mlx5_0 [16, 4, 4]",
                "3 2c90300002001 gateway [1, 1, 0]",
            ]
        );
    }
}

#[test]
fn the_short_form_needs_no_guids() {
    let fabric = build(IBSIM.as_bytes(), &[]).unwrap();
    let probe = Probe::attach(&fabric, 1, false).unwrap();
    assert_eq!(survey(&probe, &[1, 2]), "1 200000100000202 b [1, 1, 0]");
    Probe::attach(&fabric, 2, true).unwrap();
    assert_eq!(survey(&probe, &[1, 2]), "1 200000100000202 node2 [1, 1, 0]");
    assert!(
        Probe::attach(&fabric, 3, true)
            .err()
            .unwrap()
            .contains("fewer hosts")
    );
}

#[test]
fn a_host_is_chosen_by_any_of_its_names() {
    for name in [
        "H-0002c90200228d28",
        "alpha HCA-1",
        "alpha",
        "0x2c90200228d28",
    ] {
        let fabric = build(CHASSIS.as_bytes(), &[("node2", name)]).unwrap();
        let guids =
            [1, 2].map(|number| Probe::attach(&fabric, number, false).unwrap().port().guid());
        assert_eq!(guids, [0x2_c902_0022_8e01, 0x2_c902_0022_8d2a]);
    }
    let error = |file: &str, places| build(file.as_bytes(), places).err().unwrap();
    assert!(error(CHASSIS, &[("node1", "gateway")]).contains("no host has"));
    assert!(error(CHASSIS, &[("node1", "alhpa")]).ends_with("did you mean alpha?"));
    assert!(error(CHASSIS, &[("node1", "alpha"), ("node2", "alpha")]).contains("cannot both"));
    assert!(
        error(&CHASSIS.replace("gamma", "alpha"), &[("node1", "alpha")])
            .contains("lines 32 and 44")
    );
}

#[test]
fn an_inconsistent_file_gets_its_line_and_cause() {
    for (from, to, message) in [
        (
            "[1] \"a\"[1]",
            "[1] \"c\"[1]",
            "line 2: the cable leads to \"c\", which the file does not define",
        ),
        (
            "[1] \"a\"[1]",
            "[9] \"a\"[1]",
            "line 2: \"s\" has ports 1 to 8, and no port 9",
        ),
        (
            "[1] \"a\"[1]",
            "[1] \"a\"[3]",
            "line 2: the cable leads to port 3 of \"a\", which does not exist",
        ),
        (
            "[1] \"a\"[1]",
            "[1] \"a\"[2]",
            "line 2: the cable leads to port 2 of \"a\", which the record on line 5 does not list",
        ),
        (
            "[1] \"a\"[1]",
            "[1] \"b\"[2]",
            "line 2: the cable leads to port 2 of \"b\", which line 9 connects to port 2 of \"s\"",
        ),
        (
            "[1] \"a\"[1]",
            "[1] \"s\"[1]",
            "line 2: the cable leads to port 1 of \"s\", which is the port that it starts from",
        ),
        (
            "[2] \"b\"",
            "[1] \"b\"",
            "line 3: port 1 of \"s\" is already listed on line 2",
        ),
        (
            "Hca 2 \"b\"",
            "Hca 2 \"a\"",
            "line 8: \"a\" is already defined on line 5",
        ),
        (
            "\nHca",
            "caguid=0x5\nHca",
            "line 8: the node GUID 0x0000000000000005 is already used on line 5",
        ),
        ("Switch 8 \"s\"", "", "line 2: a port comes before"),
        (
            "Switch 8",
            "Switch 300",
            "line 1: expected a number of ports",
        ),
        ("Switch 8", "Swatch 8", "line 1: expected a node"),
        ("w=1", "w=99", "line 3: expected a link option"),
        (
            "\nHca",
            "devid=0x10000\nHca",
            "line 4: expected = and a number of up to 16 bits",
        ),
        (IBSIM, "# nothing", "there is no Switch"),
        ("w=1", "4xDRR", "line 3: expected a link option"),
        ("Switch", "speed=9\nSwitch", "line 1: 9 is no mask"),
        ("Switch", "module=\"m\"\nSwitch", "line 1: ibsim's \"module"),
        ("[1] \"a", "@[1] \"a", "line 2: ibsim's \"@\""),
        (
            IBSIM,
            "Switch 2 \"s\"\n[1] \"a\"[1](7)\nCa 1 \"a\"\n[1](8) \"s\"[1]",
            "line 4: port 1 of \"a\" has the GUID 0x0000000000000007 on line 2",
        ),
    ] {
        let error = Topology::parse(IBSIM.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

fn cables(file: &str) -> Result<Vec<String>, String> {
    Topology::parse(file.as_bytes()).map(|topology| topology.cables())
}

#[test]
fn ibdiagnet_s_labels_are_not_taken_for_guids() {
    let file = "Switch 8 \"s\"\n[1](1/1) \"a\"[1](1)(2c90300000011)\n[2](2) \"t\"[3](1/3/2)\n\
        [4] \"b\"[1](2c90300000021)\nSwitch 8 \"t\"\n[3](1/3/2) \"s\"[2](2)\n\
        Ca 1 \"a\"\n[1](1)(2c90300000011) \"s\"[1](1/1)\nCa 1 \"b\"\n[1](1) \"s\"[4](4)\n";
    assert_eq!(
        cables(file).unwrap(),
        [
            "\"s\"[1](200000100000000) - \"a\"[1](2c90300000011) 4xDDR",
            "\"s\"[2](200000100000000) - \"t\"[3](200000100000100) 4xDDR",
            "\"s\"[4](200000100000000) - \"b\"[1](2c90300000021) 4xDDR",
        ]
    );
    let error = cables(&file.replace("[1](1)(2c90300000011) ", "[1](1)(2c9x) ")).unwrap_err();
    assert_eq!(error, "line 8: \"2c9x\" is not a GUID");
}

/// A file as a terminal logs it, nine lines down.
fn logged(file: &str) -> String {
    let before = "=~=~=~=~= PuTTY log 2026.03.01 09:00:00 =~=~=~=~=\nDo not share this account.\n\
        Switch maintenance is on Friday.\n# # # #\n[1] 4242\n[root@login ~]# ibhosts\n\
        Ca\t: 0x0002c90300c10000 ports 1 \"login\"\n[1]+  Done   sleep 1\n\
        \x1b]0;root@login: ~\x07\x1b[01;32mroot@login\x1b[0m:~# ibnetdisk\x08cover\n\x1b[?2004l\r";
    let body = (file.replace("Switch", "\x1b[1;31mSwitch\x1b[m\x1b[K"))
        .replace("\nCa", "\n\x1b[7m--More--\x1b[27m\r\x1b[KCa");
    format!("{before}{body}\rleaf1 [standalone: master] # exit\nScript done\n")
        .replace('\n', "\r\n")
}

#[test]
fn a_terminal_s_log_gives_the_same_cables() {
    for file in [SITE, IBSIM] {
        assert_eq!(cables(&logged(file)).unwrap(), cables(file).unwrap());
    }
}

#[test]
fn a_damaged_line_of_a_log_is_refused_with_its_number() {
    let lines: Vec<_> = SITE.lines().collect();
    for (index, line) in lines.iter().enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let mut damaged = vec![line.replacen(['"', 'x'], "?", 1)];
        if index > 5 && index + 1 < lines.len() {
            damaged.extend([line[1..].replacen("id=", "?", 1), "root@login:~#".into()]);
        }
        for line in damaged {
            let file = [&lines[..index], &[&line], &lines[index + 1..]].concat();
            let error = cables(&logged(&(file.join("\n") + "\n"))).unwrap_err();
            let start = format!("line {}: ", index + 10);
            assert!(error.starts_with(&start), "{line}: {error}");
        }
    }
}

#[test]
fn another_report_is_refused_with_the_command_to_run() {
    for (line, report) in [
        ("Ca\t : 0x0000000000002000 ports 1 devid 0x6274", "--list"),
        ("Switch\t : 0x0000000000001000 ports 8 \"s\"", "--list"),
        ("CA     2  1 0x0000000000002001 4x DDR - SW", "--ports"),
        ("SW     1  1 0x0000000000001000 4x DDR - CA", "--ports"),
        ("CA: alpha HCA-1:", "iblinkinfo"),
    ] {
        let error = Topology::parse(line.as_bytes()).unwrap_err();
        assert!(error.contains(report), "{error}");
        assert!(error.contains("run ibnetdiscover without options"));
    }
}

/// The rates of two cables, the first of which has `near` and `far` at its ends.
fn rates(before: &str, near: &str, far: &str) -> String {
    let file = format!(
        "{before}\nSwitch 8 \"s\"\n[1] \"a\"[1] {near}\n[2] \"b\"[1]\n\
         Hca 1 \"a\"\n[1] \"s\"[1] {far}\nHca 1 \"b\"\n[1] \"s\"[2]\n"
    );
    let cables = Topology::parse(file.as_bytes()).unwrap().cables();
    let rates = cables.iter().filter_map(|line| line.rsplit(' ').next());
    rates.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_cable_has_the_rate_that_it_is_given() {
    let warning = "./libibnetdisc/query_smp.c:186; umad (DR path slid 0) bad status 110";
    for (before, near, far, expected) in [
        ("", "w=1", "w=1", "1xSDR 4xDDR"),
        ("", "", "w = 1", "1xSDR 4xDDR"),
        ("", "", "# w=1", "1xSDR 4xDDR"),
        ("", "# a spare cable", "lid 7 lmc 0", "4xDDR 4xDDR"),
        ("", "# \"a\" lid 2 4xQDR", "", "4xQDR 4xDDR"),
        ("", "", "4xFDR10", "4xFDR10 4xDDR"),
        ("", "12xEDR", "4xQDR", "4xQDR 4xDDR"),
        ("", "2xXDR", "", "2xNDR 4xDDR"),
        ("", "w=8 s=0x4 v=4", "", "12xQDR 4xDDR"),
        ("", "w=8", "w=8 s=0x4", "12xQDR 4xDDR"),
        ("", "s=1", "4xEDR", "4xSDR 4xDDR"),
        ("width=3\nspeed=7", "", "", "4xQDR 4xQDR"),
        ("speed=0x3", "w=1", "", "1xDDR 4xDDR"),
        (warning, "", "", "4xDDR 4xDDR"),
    ] {
        assert_eq!(rates(before, near, far), expected, "{before} {near} {far}");
    }
}

#[test]
fn what_one_end_says_holds_on_the_wire() {
    let file = "hcaguids=0x2000\nswitchguid=0x1000(1001)\nSwitch 8 \"s\" base port 0 lid 1\n\
        [1] \"guest\"[1]\n[2] \"a\"[1](2007) 4xQDR\n[3] \"b\"[1] w=1\n[4] \"c\"[1]\n\
        Hca 2 \"guest\"\n[1] \"s\"[1]\nHca 1 \"a\"\n[1] \"s\"[2]\nHca 1 \"b\"\n[1] \"s\"[3]\n\
        hcaguids+0x100\nHca 1 \"c\"\n[1] \"s\"[4]\n";
    let probe = Probe::attach(&build(file.as_bytes(), &[]).unwrap(), 1, false).unwrap();
    assert_eq!(
        [&[][..], &[1], &[1, 2], &[1, 3], &[1, 4]].map(|path| survey(&probe, path)),
        [
            "1 2001 node1 [2, 1, 0]",
            "2 1001 s [2, 1, 0]",
            "1 2007 a [2, 4, 0]",
            "1 2006 b [1, 1, 0]",
            "1 2101 c [2, 2, 0]",
        ]
    );
}

#[test]
fn a_node_inside_a_switch_is_taken_only_when_named() {
    for (switch, host, comment) in [
        ("", "devid=0xcf09", ""),
        ("", "", "# \"Mellanox Technologies Aggregation Node\""),
        ("sysimgguid=0x9", "sysimgguid=0x9", ""),
    ] {
        let file = format!(
            "{switch}\nSwitch 2 \"s\"\n[1] \"in\"[1](11)\n[2] \"out\"[1](22)\n{host}\n\
             Ca 1 \"in\" {comment}\n[1] \"s\"[1]\ndevid=0x1003\nCa 1 \"out\"\n[1] \"s\"[2]\n"
        );
        let taken = |places| {
            let fabric = build(file.as_bytes(), places).unwrap();
            Probe::attach(&fabric, 1, false).unwrap().port().guid()
        };
        assert_eq!([taken(&[]), taken(&[("node1", "in")])], [0x22, 0x11]);
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let hosts = |count, ports| {
        (0..count)
            .map(|index| format!("Ca {ports} \"{index}\"\n"))
            .collect::<Vec<_>>()
            .concat()
    };
    assert!(Topology::parse(hosts(10_000, 20).as_bytes()).is_ok());
    assert!(
        Topology::parse(hosts(10_001, 1).as_bytes())
            .unwrap_err()
            .starts_with("line 10001: a topology may have at most")
    );
    assert!(
        Topology::parse(hosts(1001, 200).as_bytes())
            .unwrap_err()
            .starts_with("line 1001: a topology may have at most")
    );
    assert!(
        Topology::load("/dev/zero".as_ref())
            .unwrap_err()
            .contains("larger than 16 MiB")
    );
}

#[test]
fn a_forwarding_loop_ends() {
    let file =
        "Switch 4 \"s\"\n[1] \"a\"[1]\n[2] \"s\"[3]\n[3] \"s\"[2]\nHca 1 \"a\"\n[1] \"s\"[1]\n";
    let probe = Probe::attach(&build(file.as_bytes(), &[]).unwrap(), 1, false).unwrap();
    probe.activate(&[], 1);
    (1..4).for_each(|port| probe.activate(&[1], port));
    probe.set(&[1], SWITCH_INFO, 0, &[(Field(48, 16), 5)]);
    probe.set(&[1], LINEAR_TABLE, 0, &[(Field(40, 8), 2)]);
    probe.set(&[1], 0x1b, 0, &[(Field(0, 16), 0b1110)]);
    probe.send(datagram(1, 5));
    assert_eq!(probe.log().packets, []);
    probe.send(datagram(1, 0xc000));
    assert!((2..100).contains(&probe.log().packets.len()));
}
