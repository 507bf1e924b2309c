"""Prints the name and the path of a top-level module, each ending in a zero, without importing it.

With a second argument it goes on to the pure-Python packages that pip installed for that one.
"""

import sys

# No file in the working directory may stand in for a standard module.
sys.path[:] = filter(None, sys.path)

import importlib.util  # noqa: E402
import os  # noqa: E402


def show(module):
    if spec := importlib.util.find_spec(module):
        for path in spec.submodule_search_locations or [spec.origin]:
            if path and os.path.isabs(path):
                sys.stdout.buffer.write(b"%s\0%s\0" % (module.encode(), os.fsencode(path)))


def dependencies(package, seen):
    import re
    from importlib import metadata

    for found in metadata.distributions(name=package):
        for requirement in found.requires or []:
            name = re.match(r"[\w.-]*", requirement)[0].lower()
            needed = next(iter(metadata.distributions(name=name)), None)
            if name in seen or not needed or re.search(r";.*\bextra\b", requirement):
                continue
            seen.add(name)
            if "Root-Is-Purelib: true" in (needed.read_text("WHEEL") or ""):
                sources = (file for file in needed.files or [] if file.suffix == ".py")
                yield from {file.parts[0].removesuffix(".py") for file in sources}
                yield from dependencies(name, seen)
        return


show(sys.argv[1])
if sys.argv[2:]:
    for module in sorted(set(filter(str.isidentifier, dependencies(sys.argv[1], set())))):
        show(module)
