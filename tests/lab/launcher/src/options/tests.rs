// SPDX-License-Identifier: GPL-2.0

//! What is accepted, and its defaults. `tests/lab-command.sh` has the refusals that users meet most.

use super::*;

fn read(line: &str, seed: Option<&str>) -> Result<Options, String> {
    let words: Vec<_> = line.split(' ').map(OsString::from).collect();
    match Request::read(&words, seed)? {
        Request::Run(options) | Request::Shell(options) | Request::Module(options) => Ok(options),
        Request::Check { .. } => Err("check".into()),
    }
}

fn options(line: &str) -> Options {
    read(line, None).unwrap()
}

fn nodes(line: &str) -> String {
    let describe = |node: &Node| [&node.name, &node.card_names(), node.driver.name()].join(" ");
    let nodes: Vec<_> = options(line).nodes.iter().map(describe).collect();
    nodes.join(", ")
}

#[test]
fn the_help_has_every_option_and_card() {
    let usage = include_str!("../../usage.txt");
    let listed = usage.lines().filter_map(|line| line.strip_prefix("  --"));
    let listed: Vec<_> = listed.filter_map(|line| line.split(' ').next()).collect();
    let command = Options::augment_args(clap::Command::new("lab"));
    let known = command.get_arguments().filter_map(|arg| arg.get_long());
    let known: Vec<_> = known.filter(|name| *name != "help").collect();
    assert_eq!(listed, known);
    assert!(usage.contains(&node::CARDS.join(" ")));
}

#[test]
fn defaults() {
    let plain = options("shell");
    assert_eq!((plain.cpus, plain.memory_mib(), plain.seed()), (1, 1024, 1));
    assert_eq!(nodes("shell"), "node1 mt25204 rust");
    assert_eq!(options("shell --kernel debug").memory_mib(), 2048);
    assert_eq!(options("shell --kernel 7.0,debug").memory_mib(), 2048);
    assert_eq!(
        options("shell --memory 512 --kernel debug").memory_mib(),
        512
    );
}

#[test]
fn the_seed_comes_from_the_option_and_then_the_environment() {
    let seed = |line, variable| read(line, Some(variable)).map(|options| options.seed());
    assert_eq!(seed("shell", "7"), Ok(7));
    assert_eq!(seed("shell", ""), Ok(1));
    assert_eq!(seed("shell --seed 3", "x"), Ok(3));
    assert!(seed("shell", "x").unwrap_err().starts_with("LAB_SEED"));
}

#[test]
fn a_later_option_wins_and_lists_add_up() {
    let line =
        "shell --cpus 2 --cpus=3 --iommu --iommu --qemu -s --qemu=-S --driver c --driver rust";
    assert_eq!(options(line).cpus, 3);
    assert_eq!(options(line).qemu, ["-s", "-S"]);
    assert_eq!(nodes(line), "node1 mt25204 rust");
}

#[test]
fn words_after_the_script_are_its_own() {
    let run = options("run x.sh --help -- --node");
    assert_eq!(run.operands, ["x.sh", "--help", "--", "--node"]);
    assert_eq!(options("run -- -x.sh").operands, ["-x.sh"]);
    assert!(options("run --help").help);
}

#[test]
fn the_script_gets_a_linux_node() {
    let line = "shell --node mt25208:sdr --driver ipxe";
    assert_eq!(nodes(line), "node1 mt25208 ipxe, node2 mt25204 rust");
    assert_eq!(options(line).home, 1);
    assert_eq!(options(line).nodes[0].cards[0].options, ["sdr", "lenient"]);
}

#[test]
fn refusals_name_their_cause() {
    let many_nodes = format!("shell{}", " --node ehca".repeat(17));
    let many_cards = format!("shell --node ehca{}", "+ehca".repeat(8));
    for (line, cause) in [
        ("shell --output=", "--output needs a value"),
        ("shell --gdb=1", "--gdb takes no value"),
        ("shell -x", "unknown option -x"),
        (
            "shell --cpus 17",
            "--cpus takes a whole number from 1 to 16",
        ),
        ("shell --place b", "NODE=HOST"),
        (
            "shell --place node2=b",
            "names node2, but the guests are: node1",
        ),
        (
            "shell --forward 80:node2:80",
            "names node2, but the guests are: node1",
        ),
        ("shell --forward 80:80", "HOSTPORT:NODE:PORT"),
        ("shell --forward 0:node1:80", "from 1 to 65535"),
        ("shell --forward 80:node1:65536", "from 1 to 65535"),
        ("shell --forward 0.0.0.0:80:node1:80", "HOSTPORT:NODE:PORT"),
        (
            "shell --forward 80:node1:1 --forward 80:node1:2",
            "port 80 twice",
        ),
        (
            "shell --driver ipxe --forward 80:node1:80",
            "runs no services",
        ),
        ("shell --root disk", "needs --systemd"),
        ("shell --param num_qp=1", "MODULE.NAME=VALUE"),
        ("shell --node ehca-power", "has no shell"),
        ("shell --node ehca --node ehca+ehca-power", "one card"),
        ("shell --node ehca --node mt25204-power", "aborts with one"),
        (
            "shell --node ehca --node mt25204+mt25204-power",
            "or after none",
        ),
        (&many_nodes, "at most 16 nodes"),
        (&many_cards, "at most 8 cards"),
        ("module a b", "the module's folder"),
        ("check", "one topology file"),
        ("check a b", "one topology file"),
    ] {
        let error = read(line, None).err().unwrap_or_default();
        assert!(error.contains(cause), "{line}: {error}");
    }
}
