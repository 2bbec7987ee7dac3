"""Entry point of `python -m cloning.signs`, which is equivalent to `cloning signs`."""

import sys

from cloning.cli.main import main

sys.exit(main(["signs", *sys.argv[1:]]))
