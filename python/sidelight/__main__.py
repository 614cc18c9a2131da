"""The `sidelight` command."""

import signal
import sys

from sidelight import _core


def main() -> int:
    # Python's own handler would only take note of Ctrl-C, and let the job run on.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _core.command(["sidelight", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
