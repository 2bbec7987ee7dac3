"""The subcommands. Each has a function that adds its arguments to a parser, and one that runs it."""

from cloning.cli.commands.cache import CACHE
from cloning.cli.commands.driving import DRIVE, RECORD, SIMULATE
from cloning.cli.commands.evaluation import EVALUATE, VIDEO
from cloning.cli.commands.models import CONVERT, EXPORT, FEATURES
from cloning.cli.commands.recordings import INSPECT, TRIM
from cloning.cli.commands.training import DEMO, SEARCH, TRAIN

# In the order of `cloning --help`. The subcommands of `cloning signs` are in `signs.COMMANDS`.
COMMANDS = (
    DEMO,
    TRAIN,
    DRIVE,
    EVALUATE,
    INSPECT,
    TRIM,
    CONVERT,
    EXPORT,
    RECORD,
    SIMULATE,
    VIDEO,
    FEATURES,
    SEARCH,
    CACHE,
)
