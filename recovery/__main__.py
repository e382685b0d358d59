"""The entry point of the `recovery` command, and of `python -m recovery`."""

import signal
import sys


def main() -> None:
    try:
        # The import takes long enough for a Ctrl-C to land in it, so it stands within the try.
        from recovery import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    from recovery.compute.children import put_working_folder_last

    put_working_folder_last()
    main()
