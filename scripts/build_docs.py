"""Fills in the parts of docs/reference that come from the code. `make docs` runs it.

A page marks such a part with a comment, and everything up to `<!-- end -->` is replaced:

    <!-- command: tfrecord write -->     the command's help
    <!-- python: callbox.read -->        a signature and its docstring
    <!-- python: callbox.Run.* -->       the same for a class, and for each of its public members

With `--check`, it changes nothing, and fails if a page is out of date.
"""

import functools
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[1]
PART = re.compile(r"^(<!-- (command|python): ([^\n]*) -->\n).*?^(?=<!-- end -->)", re.M | re.S)
WIDTH = 100
MADE_BY_CALLBOX = {"Attempt", "Job", "Recording", "RunFolder", "Start"}
"""The classes that users never construct, so that their arguments are not shown."""


def command(words: str) -> str:
    program = Path(sys.executable).with_name("callbox")
    text = subprocess.check_output([program, *words.split(), "--help"], text=True)
    summary, usage = text.split("\n\n", 1)
    usage = re.sub(r"\n +-h, --help .*", "", usage).rstrip().removesuffix("Options:").rstrip()
    return f"{summary}.\n\n```text\n{usage}\n```\n"


def python(paths: str) -> str:
    return "\n".join(block + "\n" for path in paths.split() for block in _blocks(path))


def _blocks(path: str) -> Iterator[str]:
    """The paragraphs and lists that describe one function or class."""
    full_name = path.removesuffix(".*")
    package, _, name = full_name.partition(".")
    thing = _package(package)[name]
    title = thing.name if "._" in full_name else full_name
    if thing.is_function or _has_arguments(thing):
        title = _signature(thing, title)
    yield f"```text\n{title}\n```" if len(title) > WIDTH - 20 else f"**`{title}`**"
    for section in _docstring(thing).parse("google", warnings=False):
        if section.kind is griffe.DocstringSectionKind.parameters:
            yield "\n".join(_item(f"`{each.name}`", each.description) for each in section.value)
        else:
            yield section.value
    if path.endswith(".*"):
        if _has_arguments(thing):
            yield "It has these members:"
        yield "\n".join(_member_items(thing))


def _member_items(owner: Any) -> Iterator[str]:
    """An item for each public member. That of an inner class names all of its methods."""
    bases = [base for base in owner.resolved_bases if base.module.name != "_native"]
    inherited = {name for base in bases for name in base.members}
    for name, member in _members(owner).items():
        is_plain_override = member.docstring is None and name in inherited
        if name.startswith("_") or is_plain_override:
            continue
        if member.is_class:
            methods = [each for each in member.members.values() if each.is_function]
            names = ", ".join(f"`{_signature(each)}`" for each in methods)
            texts = [each.docstring.value for each in methods if each.docstring]
        else:
            names = f"`{_signature(member) if member.is_function else _annotated(member)}`"
            texts = [_docstring(member).value]
        yield _item(names, " ".join(texts))


def _members(owner: Any) -> dict[str, Any]:
    """A class's own members, and for `Run` those of the native class under it."""
    native = [base for base in owner.resolved_bases if base.module.name == "_native"]
    return {name: each for kind in (owner, *native, owner) for name, each in kind.members.items()}


def _signature(thing: Any, name: str = "") -> str:
    """A call as the user writes it: with defaults, and without `self` and the arguments' types."""
    function = thing.all_members["__init__"] if thing.is_class else thing
    parts: list[str] = []
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(part[0] == "*" for part in parts):
            parts.append("*")
        default = "" if stars or each.default is None else f"={each.default}".replace("'", '"')
        if each.name != "self":
            parts.append(f"{stars}{each.name}{default}")
    has_result = not thing.is_class and str(function.returns) not in ("None", "Any", "object")
    result = f" -> {function.returns}" if has_result and not function.decorators else ""
    call = f"{name or thing.name}({', '.join(parts)}){result}"
    return textwrap.fill(call, WIDTH, subsequent_indent="    ", break_long_words=False)


def _annotated(attribute: Any) -> str:
    return f"{attribute.name}: {attribute.annotation}" if attribute.annotation else attribute.name


def _has_arguments(kind: Any) -> bool:
    return "__init__" in kind.all_members and kind.name not in MADE_BY_CALLBOX


def _docstring(thing: Any) -> Any:
    if thing.docstring is None:
        sys.exit(f"{thing.path} is public, so it needs a docstring")
    return thing.docstring


def _item(name: str, text: str) -> str:
    line = " ".join(f"- {name}: {text}".split())
    return textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


@functools.cache
def _package(name: str) -> Any:
    """Reads the source and imports nothing, so no framework has to be installed."""
    return griffe.load(name, search_paths=[ROOT / "host/python"], allow_inspection=False)


def _filled(part: re.Match[str]) -> str:
    comment, kind, subject = part.groups()
    return f"{comment}{command(subject) if kind == 'command' else python(subject)}\n"


def main() -> None:
    for page in sorted(ROOT.glob("docs/reference/*.md")):
        old = page.read_text()
        new = PART.sub(_filled, old)
        if new != old and "--check" in sys.argv:
            sys.exit(f"{page.relative_to(ROOT)} is out of date; run `make docs`")
        if new != old:
            page.write_text(new)


if __name__ == "__main__":
    main()
