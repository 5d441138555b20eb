"""The `narrowcast` command, which `python -m narrowcast` also runs."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler only takes note of Ctrl-C, and no Python code runs until the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["narrowcast", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
