"""An alias for `cloning drive`. Run it with --help for the options."""

import sys

from cloning.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["drive", *sys.argv[1:]], program="drive.py"))
