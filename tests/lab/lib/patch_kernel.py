#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Applies patches to a copy of the kernel's source, and names the modules that they affect.

    patch_kernel.py PRISTINE COPY KERNEL [NAME FILE]...

COPY is made of hard links and is kept, so that kbuild rebuilds only what has changed since the
last patches. KERNEL is a folder of the cache's `kernels`. NAME is what the user calls FILE.
Each line of the output has a folder of the source, and the modules to build there.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

# Files that go into no kernel.
UNBUILT = re.compile(
    r"(Documentation|tools|LICENSES)/|(MAINTAINERS|CREDITS|\.mailmap)$"
)
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
MAKEFILES = ("Kbuild", "Makefile")
# Has make print each module of a kbuild file with its objects.
LIST_OBJECTS = """
include $(CONFIG)
include $(FILE)
$(foreach m,$(patsubst %.o,%,$(filter %.o,$(obj-m))),\
$(info $m $(or $(strip $($m-y) $($m-m) $($m-objs)),$m.o)))
lab-nothing: ;
"""


class Refusal(Exception):
    """One line for the user."""


def git_apply(source: Path, name: str, patch: Path, *options: str) -> str:
    command = ["git", "apply", "--whitespace=nowarn", *options]
    # A mail program may have saved it with other line endings, or cut the last one off.
    text = b"".join(line + b"\n" for line in patch.read_bytes().splitlines())
    result = subprocess.run(command, cwd=source, input=text, capture_output=True)
    if result.returncode == 0:
        return os.fsdecode(result.stdout)
    cause = re.findall(
        r"^(?:error|fatal): (.*)", os.fsdecode(result.stderr), re.MULTILINE
    )[0]
    if cause.startswith("No valid patches"):
        raise Refusal(f"{name} holds no patch; give one as git format-patch writes it")
    raise Refusal(f"{name} does not apply to the lab's kernel: {cause}")


def touched_files(source: Path, name: str, patch: Path) -> set[Path]:
    """Read backwards, a patch also names the files that it moves away."""
    return {
        Path(line.split("\t", 2)[2])
        for direction in ([], ["--reverse"])
        for line in git_apply(source, name, patch, "--numstat", "-z", *direction).split(
            "\0"
        )
        if line
    }


def restore(pristine: Path, source: Path, files: Iterable[Path]) -> None:
    """The files get a new time, by which kbuild knows to compile them again."""
    for file in files:
        (source / file).unlink(missing_ok=True)
        if (pristine / file).is_file():
            (source / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(pristine / file, source / file)


def apply(
    pristine: Path, source: Path, patches: list[tuple[str, Path]]
) -> dict[Path, str]:
    """Returns each changed file, with the name of a patch that changes it."""
    record = source.with_name("touched")
    if record.exists():
        restore(pristine, source, map(Path, record.read_text().splitlines()))
    else:
        shutil.rmtree(source, ignore_errors=True)
        subprocess.run(["cp", "-al", pristine, source], check=True)
    changed: dict[Path, str] = {}
    for name, patch in patches:
        # This also refuses a path that leaves the source.
        git_apply(source, name, patch, "--check")
        changed |= dict.fromkeys(touched_files(source, name, patch), name)
        record.write_text("".join(f"{file}\n" for file in changed))
        git_apply(source, name, patch)
    return changed


@cache
def modules_in(source: Path, kernel: Path, folder: Path) -> dict[Path, set[Path]]:
    """The kernel's modules that are made in this folder, each with its objects."""
    found = (source / folder / name for name in MAKEFILES)
    makefile = next((file for file in found if file.exists()), None)
    if not makefile:
        return {}
    variables = [f"CONFIG={kernel}/build/include/config/auto.conf", f"FILE={makefile}"]
    variables += [f"srctree={source}", f"src={source / folder}"]
    command = ["make", "-s", "-f", "-", *variables, "lab-nothing"]
    listing = subprocess.run(
        command, input=LIST_OBJECTS, capture_output=True, text=True
    )
    built = set((kernel / "modules/modules.order").read_text().split())
    return {
        folder / f"{name}.ko": {
            Path(os.path.normpath(folder / part)) for part in objects
        }
        for name, *objects in map(str.split, listing.stdout.splitlines())
        if f"kernel/{folder}/{name}.ko" in built
    }


def includers(source: Path, header: Path) -> Iterator[Path]:
    """The files that include a private header, from its own folder or from a neighbour."""
    around = header.parent.parent if len(header.parts) > 3 else header.parent
    command = ["grep", "-rlF", "--include=*.[ch]", "-e", header.name, str(around)]
    found = subprocess.run(command, cwd=source, capture_output=True, text=True)
    for file in map(Path, found.stdout.splitlines()):
        for name in map(os.fsdecode, INCLUDE.findall((source / file).read_bytes())):
            folders = [file.parent] + [header.parent] * file.is_relative_to(
                header.parent
            )
            if any(
                os.path.normpath(folder / name) == str(header) for folder in folders
            ):
                yield file


def affected(source: Path, kernel: Path, file: Path, seen: set[Path]) -> set[Path]:
    """The modules into which a file goes."""
    if file in seen:
        return set()
    seen.add(file)
    if file.name in MAKEFILES:
        return set(modules_in(source, kernel, file.parent))
    modules = {
        module
        for folder in file.parents[:-1]
        for module, objects in modules_in(source, kernel, folder).items()
        if file.suffix != ".h" and file.with_suffix(".o") in objects
    }
    return modules or modules.union(
        *(affected(source, kernel, other, seen) for other in includers(source, file))
    )


def plan(source: Path, kernel: Path, changed: dict[Path, str]) -> set[Path]:
    early = kernel / "initramfs/modules/order"
    boot_modules = early.read_text().split() if early.exists() else []
    result: set[Path] = set()
    for file, name in changed.items():
        if UNBUILT.match(str(file)) or not (source / file).exists():
            continue
        if file.parts[0] in ("include", "arch", "rust") or file.name.startswith(
            "Kconfig"
        ):
            reason = "can affect any part of the kernel"
        elif not (modules := affected(source, kernel, file, set())):
            reason = "is in no module of this kernel"
        elif any(module.name in boot_modules for module in modules):
            reason = "the guests need in order to boot"
        else:
            result |= modules
            continue
        raise Refusal(
            f"{name} changes {file}, which {reason}; build a whole kernel, and use --kernel FOLDER"
        )
    if not result:
        raise Refusal("the patches change no code of the kernel")
    return result


def main() -> None:
    pristine, source, kernel = map(Path, sys.argv[1:4])
    patches = list(zip(sys.argv[4::2], map(Path, sys.argv[5::2]), strict=True))
    try:
        modules = plan(source, kernel, apply(pristine, source, patches))
    except Refusal as refusal:
        sys.exit(f"lab: {refusal}")
    for folder in sorted({module.parent for module in modules}):
        print(
            folder,
            *sorted(module.name for module in modules if module.parent == folder),
        )


if __name__ == "__main__":
    main()
