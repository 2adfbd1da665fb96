# SPDX-License-Identifier: GPL-2.0
"""Runs in gdb, and keeps it supplied with the symbols of the modules that a guest has loaded.

LAB_MODULE_PATH lists the folders that hold their files, the first to be preferred. The kernel's
own lx-symbols needs a vmlinux with debugging information, where this needs only `struct module`.
"""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import gdb  # type: ignore[import-untyped]

FILES = {
    file.stem.replace("-", "_"): file
    for folder in reversed(os.environ["LAB_MODULE_PATH"].split(":"))
    for file in Path(folder).rglob("*.ko")
}


def modules() -> Iterator[gdb.Value]:
    kind = gdb.lookup_type("struct module")
    head = gdb.parse_and_eval("(struct list_head *)&modules")
    node = head["next"]
    while node != head:
        yield gdb.Value(int(node) - kind["list"].bitpos // 8).cast(kind.pointer())
        node = node["next"]


def sections(module: gdb.Value) -> dict[str, int]:
    """What /sys/module/NAME/sections shows."""
    group = module["sect_attrs"].cast(
        gdb.lookup_type("struct attribute_group").pointer()
    )
    found = {}
    for index in count():
        if not group or not (file := group["bin_attrs"][index]):
            break
        found[file["attr"]["name"].string()] = int(file["private"])
    return found


class ModuleWatcher(gdb.Breakpoint):  # type: ignore[misc]
    """Stops the guest, unseen, whenever a module is about to start."""

    def __init__(self) -> None:
        super().__init__("*do_init_module", internal=True)
        self.known: dict[str, dict[str, int]] = {}
        self.stop()

    def stop(self) -> bool:
        loaded = {module["name"].string(): sections(module) for module in modules()}
        loaded = {
            name: at for name, at in loaded.items() if name in FILES and ".text" in at
        }
        for name, places in self.known.items():
            if loaded.get(name) != places:
                gdb.execute(f"remove-symbol-file {FILES[name]}", to_string=True)
        for name, places in loaded.items():
            if self.known.get(name) != places:
                # The memory of the sections for start-up goes to the next module.
                kept = (
                    section
                    for section in places
                    if not section.startswith((".init", "_"))
                )
                options = " ".join(
                    f"-s {section} {places[section]:#x}" for section in kept
                )
                gdb.execute(f"add-symbol-file {FILES[name]} {options}", to_string=True)
        self.known = loaded
        return False


try:
    ModuleWatcher()
except gdb.error as error:
    print(
        f"lab: modules have no symbols, since the kernel has no debugging information: {error}"
    )
