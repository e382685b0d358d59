import sys
from pathlib import Path

from recovery.compute.children import put_working_folder_last

if __name__ == "__main__":
    put_working_folder_last()
    from recovery.machine.process import main

    main(Path(sys.argv[1]), sys.argv[2:])
