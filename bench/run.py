"""Measures callbox beside its peers, and writes the tables in docs/performance.md.

The document says what is measured. Each of its tables lies between `<!-- rows: hooks scaling -->`
and `<!-- end -->`, and has the rows that those files in this folder print. Name some of the files
to measure only those. The document is then left as it is.
"""

import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
DOCUMENT = HERE.parent / "docs/performance.md"
TABLE = re.compile(r"(?<=<!-- rows: )([\w ]+) -->\n.*?(?=<!-- end -->)", re.DOTALL)
HEADER = ["work", "callbox", "peer", "peer's figure", "result", "target"]


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def measure(subject: str) -> str | None:
    """A file's rows, or None if it fails. Its own process keeps its frameworks from the next."""
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "RAY_USAGE_STATS_ENABLED": "0"}
    command, began = [sys.executable, HERE / f"{subject}.py"], time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet)
    printed = (each for each in done.stdout.splitlines() if each.startswith('["'))
    rows = "".join(line(json.loads(each)) for each in printed)
    print(f"{subject}, in {time.monotonic() - began:.0f} s:\n{rows}", flush=True)
    if done.returncode:
        print(f"{subject} failed:\n{done.stderr[-4000:]}", file=sys.stderr)
        return None
    return rows


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"Measured on {os.cpu_count()} cores ({processor}), Python {platform.python_version()}."


def rewrite(measured: dict[str, str]) -> None:
    """Replaces each table whose files have all been measured."""

    def table(found: re.Match[str]) -> str:
        subjects = found[1].split()
        if not measured.keys() >= set(subjects):
            return found[0]
        rows = "".join(measured[subject] for subject in subjects)
        return f"{found[1]} -->\n{line(HEADER)}{line(['---'] * len(HEADER))}{rows}"

    text = TABLE.sub(table, DOCUMENT.read_text())
    DOCUMENT.write_text(re.sub(r"^Measured on .*", machine(), text, count=1, flags=re.MULTILINE))


def main(named: list[str]) -> None:
    subjects = " ".join(TABLE.findall(DOCUMENT.read_text())).split()
    if unknown := set(named) - set(subjects):
        sys.exit(f"there is no subject {unknown.pop()}; choose from {', '.join(subjects)}")
    results = {subject: measure(subject) for subject in named or subjects}
    measured = {subject: rows for subject, rows in results.items() if rows is not None}
    if not named:
        rewrite(measured)
    if failed := results.keys() - measured.keys():
        sys.exit(f"these failed: {', '.join(sorted(failed))}")


if __name__ == "__main__":
    main(sys.argv[1:])
