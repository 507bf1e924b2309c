"""Measures callbox beside its peers, and writes the table in docs/performance.md.

Name some subjects to measure only those. The document is then left as it is.
"""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

SUBJECTS = (
    "hooks",
    "training",
    "startup",
    "identity",
    "isolation",
    "scaling",
    "checkpoints",
    "state",
    "background",
    "records",
)
HERE = Path(__file__).parent
DOCUMENT = HERE.parent / "docs/performance.md"
HEADER = ("work", "callbox", "peer", "peer's figure", "result", "target")


def measure(subject: str) -> list[list[str]]:
    """In a process of its own, so that one subject's frameworks do not weigh on the next."""
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "RAY_USAGE_STATS_ENABLED": "0"}
    command = [sys.executable, HERE / f"{subject}.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet)
    if done.returncode:
        sys.exit(f"{subject} failed:\n{done.stderr[-4000:]}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"Measured on {os.cpu_count()} cores ({processor}), Python {platform.python_version()}."


def main(subjects: list[str]) -> None:
    if unknown := set(subjects) - set(SUBJECTS):
        sys.exit(f"there is no subject {unknown.pop()}; choose from {', '.join(SUBJECTS)}")
    lines = []

    def add(cells: list[str]) -> None:
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)

    add(list(HEADER))
    add(["---"] * len(HEADER))
    for subject in subjects or SUBJECTS:
        for row in measure(subject):
            add(row)
    if not subjects:
        before, start, rest = DOCUMENT.read_text().partition("<!-- table -->\n")
        _, end, after = rest.partition("<!-- end of table -->")
        DOCUMENT.write_text(
            f"{before}{start}{machine()}\n\n" + "\n".join(lines) + f"\n{end}{after}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
