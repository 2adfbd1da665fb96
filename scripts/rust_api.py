#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Documents and tests the API of the library crates. scripts/rust-api runs this in the tree.

Each tool is given the options with which kbuild has just compiled the crates.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
CRATES = ("mad", "support", "rdma")
DOC_LINE = re.compile(r"\s*//[/!] ?(.*)")
EXPECTED_ERROR = re.compile(r"// error (E\d+)$")
REPORTED_ERROR = re.compile(r"^.*?:(\d+):\d+: error(?:\[(E\d+)\])?", re.MULTILINE)

# A check returns its complaint, which is empty if it has passed.
Check = tuple[str, Callable[[], str]]


def run(tool: str, crate: str, *arguments: str | Path) -> tuple[bool, str]:
    """Runs rustc or rustdoc with the options of that crate, less its input and outputs."""
    saved = Path(f"rust/{crate}/.{crate}.o.cmd").read_text().splitlines()[0]
    words = shlex.split(saved.split(" := ", 1)[1].split(";")[0])
    compiler = words.index("rustc")
    environment = dict(word.split("=", 1) for word in words[:compiler])
    environment |= {
        "RUSTC_BOOTSTRAP": "1",
        "BINDINGS": str(Path(f"rust/{crate}/bindings_generated.rs").resolve()),
        "LAYOUT": str(Path(f"rust/{crate}/layout_generated.rs").resolve()),
    }
    options = [w for w in words[compiler + 1 :] if not re.match(r"--emit|.*\.rs$", w)]
    place = options.index("--out-dir")
    del options[place : place + 2]
    result = subprocess.run(
        [tool, *options, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    return result.returncode == 0, result.stderr


def compile_user(source: Path, *arguments: str) -> tuple[bool, str]:
    """Checks a crate that uses the libraries."""
    with tempfile.TemporaryDirectory() as output:
        emit = f"--emit=metadata={output}/user.rmeta"
        return run(
            "rustc", "rdma", "--extern=rdma", "-Aunused", emit, *arguments, source
        )


def document(crate: str, output: Path) -> str:
    root = SOURCE / "rust" / crate / f"{crate}.rs"
    passed, messages = run("rustdoc", crate, "-Dwarnings", "--out-dir", output, root)
    return "" if passed else messages


def examples(crate: str) -> Iterator[tuple[str, str]]:
    """Yields the place and the code of each Rust block in the crate's documentation."""
    for path in sorted((SOURCE / "rust" / crate).rglob("*.rs")):
        start, language, code = 0, "", list[str]()
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (doc := DOC_LINE.match(line)):
                continue
            if not doc[1].startswith("```"):
                code.append(re.sub(r"^\s*#( |$)", "", doc[1]))
            elif not start:
                start, language, code = number, doc[1][3:], []
            else:
                if language in ("", "no_run"):
                    yield f"{path.relative_to(SOURCE)}:{start}", "\n".join(code)
                start = 0


def compile_examples(crate: str) -> str:
    """Compiles each example as the body of a function, as the kernel does with its own."""
    text = '//! Examples.\nuse kernel::prelude::*;\nconst __LOG_PREFIX: &[u8] = b"example\\0";\n'
    found = list(examples(crate))
    for index, (place, code) in enumerate(found):
        ending = "" if re.search(r"Ok::<.*>\(\(\)\)\s*$", code) else "Ok(())"
        text += f"fn example_{index}() -> Result {{ // {place}\n{code}\n{ending}\n}}\n"
    print(f"# {crate} has {len(found)} examples")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "examples.rs"
        source.write_text(text)
        passed, messages = compile_user(source)
    return "" if passed else messages


def refuse_misuse(source: Path) -> str:
    """The file must compile as it is, and with `--cfg misuse` give just the errors that it marks."""
    passed, messages = compile_user(source)
    if not passed:
        return f"the proper use does not compile:\n{messages}"
    lines = enumerate(source.read_text().splitlines(), 1)
    expected = {
        (str(n), mark[1]) for n, line in lines if (mark := EXPECTED_ERROR.search(line))
    }
    passed, messages = compile_user(source, "--cfg=misuse", "--error-format=short")
    if passed or set(REPORTED_ERROR.findall(messages)) != expected:
        return f"expected {sorted(expected)}, got:\n{messages}"
    return ""


def plan(with_misuse: bool, output: Path) -> Iterator[Check]:
    for crate in CRATES:
        yield f"rustdoc of {crate}", partial(document, crate, output)
        if any(examples(crate)):
            yield f"examples of {crate}", partial(compile_examples, crate)
    if with_misuse:
        for source in sorted((SOURCE / "tests" / "misuse").glob("*.rs")):
            title = re.findall(r"^//! (.*)\.$", source.read_text(), re.MULTILINE)[0]
            yield title, partial(refuse_misuse, source)


def main() -> int:
    mode, modules, output = sys.argv[1:]
    os.chdir(modules)
    checks = list(plan(mode == "test", Path(output)))
    print(f"KTAP version 1\n1..{len(checks)}")
    status = 0
    for number, (name, check) in enumerate(checks, 1):
        complaint = check()
        for line in complaint.splitlines():
            print(f"# {line}")
        print(f"{'not ok' if complaint else 'ok'} {number} {name}", flush=True)
        status |= bool(complaint)
    return status


if __name__ == "__main__":
    sys.exit(main())
