#!/usr/bin/env python3
"""Usage: manuals.py PROGRAM FOLDER

Writes a manual page for tensorfs and for each of its commands, from what their --help prints.
"""

import itertools
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

COMMAND = re.compile(r"^  ([a-z]+) +(.+)$", re.MULTILINE)
# A value's name follows its option after one space, and has a capital or a bar in it.
OPTION = re.compile(r"  (-[^ ]+(?: -[^ ]+)*(?: [^ ]*[A-Z|][^ ]*)?) +(.*)")
HEADING = re.compile(r"(Examples?|[A-Z][a-z]+(?=:$))[:,]? *(.*)")

SUMMARY = "a distributed filesystem for tensors"
INTRODUCTION = """\
Every host of a job mounts /tensorfs. A producer publishes a tensor as /tensorfs/STEP/KEY. A
consumer on any host opens that path, waits until it is published, and gets it in its own GPU or
host memory. Either may come first. The tables in /tensorfs/.sys show who waits for what.
Where FUSE cannot be used, tensorfs serve starts a node without a mount. Its socket then stands
for the mount in every command, and tensorfs sys prints its tables."""
RELATED = ["tensorfs(1)", "tensorfs.conf(5)"]
RAGGED_AND_UNHYPHENATED = [".ad l", ".nh"]

Sections = dict[str, list[str]]


def ask(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


def escape(text: str) -> str:
    text = text.replace("\\", r"\e")
    for plain, glyph in ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga"), ("~", r"\(ti"):
        text = text.replace(plain, glyph)
    text = "".join(letter if letter.isascii() else rf"\[u{ord(letter):04X}]" for letter in text)
    return r"\&" + text if text.startswith(".") else text


def prose(lines: Iterable[str]) -> list[str]:
    return [".PP", *map(escape, lines)]


def verbatim(lines: Iterable[str]) -> list[str]:
    return [".PP", ".nf", *map(escape, lines), ".fi"]


def item(term: str, meaning: str) -> list[str]:
    return [".TP", rf"\fB{escape(term)}\fR", escape(meaning)]


def options(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        option = OPTION.fullmatch(line)
        yield from item(*option.groups()) if option else [escape(line.strip())]


def blocks(text: str) -> Iterator[list[str]]:
    """Runs of lines that are all indented, or all not."""
    for paragraph in text.split("\n\n"):
        for _, lines in itertools.groupby(paragraph.splitlines(), lambda line: line[:1] == " "):
            yield list(lines)


def sections_of(help_text: str) -> Sections:
    usage, _, body = help_text.removeprefix("Usage:").partition("\n\n")
    sections = {"SYNOPSIS": verbatim(map(str.strip, usage.splitlines())), "DESCRIPTION": []}
    title = "DESCRIPTION"
    for lines in blocks(body):
        if OPTION.fullmatch(lines[0]):
            sections.setdefault("OPTIONS", []).extend(options(lines))
            continue
        if heading := HEADING.fullmatch(lines[0]):
            word, rest = heading.groups()
            title = "EXAMPLES" if word.startswith("Example") else word.upper()
            lines[:1] = [rest.capitalize() if rest.endswith(":") else f"  {rest}"] if rest else []
        if lines:
            style = verbatim if lines[0].startswith(" ") else prose
            sections.setdefault(title, []).extend(style(lines))
    return sections


def overview_of(help_text: str, commands: dict[str, str]) -> Sections:
    examples = list(blocks(help_text))[-1]
    return {
        "SYNOPSIS": sections_of(help_text)["SYNOPSIS"],
        "DESCRIPTION": prose(INTRODUCTION.splitlines()),
        "COMMANDS": [
            line
            for name, summary in commands.items()
            for line in item(f"tensorfs-{name}(1)", summary)
        ],
        "EXAMPLES": verbatim(examples),
    }


def write_page(folder: Path, name: str, summary: str, version: str, sections: Sections) -> None:
    header = f'.TH {escape(name.upper())} 1 "" "tensorfs {version}" "tensorfs manual"'
    lines = [header, *RAGGED_AND_UNHYPHENATED]
    related = ", ".join(page for page in RELATED if page != f"{name}(1)")
    whole = {"NAME": [escape(f"{name} - {summary}")], **sections, "SEE ALSO": [related]}
    for title, body in whole.items():
        if body:
            lines += [f".SH {title}", *body[body[0] == ".PP" :]]
    (folder / f"{name}.1").write_text("\n".join(lines) + "\n")


def main(program: str, folder: Path) -> None:
    version = ask(program, "--version").split()[1]
    help_text = ask(program, "--help")
    commands = dict(COMMAND.findall(help_text.partition("--help")[0]))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_page(folder, "tensorfs", SUMMARY, version, overview_of(help_text, commands))
    for name, summary in commands.items():
        sections = sections_of(ask(program, name, "--help"))
        write_page(folder, f"tensorfs-{name}", summary, version, sections)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
