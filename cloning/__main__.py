"""The entry point of `python -m cloning`."""

import sys

from cloning.cli.main import main

sys.exit(main())
