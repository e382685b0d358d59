import signal
import sys


def main() -> None:
    try:
        # Within the try, since the imports take long enough for a Ctrl-C to land in them.
        from recovery import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    from recovery.compute.children import put_working_folder_last

    put_working_folder_last()
    main()
