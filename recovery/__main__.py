import signal
import sys
from pathlib import Path


def main() -> None:
    try:
        # Within the try, since the imports take long enough for a Ctrl-C to land in them.
        from recovery import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    # `python -m` puts the working folder first, where the user's own evals.py would hide ours.
    if (
        not sys.flags.safe_path
        and Path(sys.path[0]).resolve() != Path(__file__).resolve().parents[1]
    ):
        del sys.path[0]
    main()
