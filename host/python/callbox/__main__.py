"""The `callbox` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's handler would wait for the native code to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(sys.argv))


if __name__ == "__main__":
    main()
