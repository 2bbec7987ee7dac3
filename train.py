"""An alias for `cloning train`. Run it with --help for the options."""

import sys

from cloning.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], program="train.py"))
