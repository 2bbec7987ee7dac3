"""Time the ranking of thirty submissions on one recording, against another checkout of this project.

python -m benchmarks.grading --data RECORDING --models DIR --baseline CHECKOUT

--models holds models that take raw frames, as `cloning convert` writes them. They are repeated to make thirty.
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import REPOSITORY_ROOT, create_parser

SUBMISSION_COUNT = 30


def main() -> None:
    args = create_parser(__doc__, "--data", "--models", "--baseline").parse_args()
    model_paths = itertools.cycle(sorted(args.models.glob("*.h5")))
    with tempfile.TemporaryDirectory() as directory:
        submission_paths = [Path(directory, f"{index}.h5") for index in range(SUBMISSION_COUNT)]
        for submission_path in submission_paths:
            shutil.copy(next(model_paths), submission_path)
        command = [
            sys.executable,
            "-m",
            "cloning",
            "evaluate",
            *map(str, submission_paths),
            "--data",
            args.data,
            "--json",
        ]
        for name, checkout in (("current", REPOSITORY_ROOT), ("baseline", args.baseline)):
            start_s = time.perf_counter()
            records = json.loads(subprocess.run(command, cwd=checkout, capture_output=True, check=True).stdout)
            intervention_counts = " ".join(str(record["interventions"]) for record in records)
            print(f"{name}: {time.perf_counter() - start_s:.0f} s; interventions {intervention_counts}", flush=True)


if __name__ == "__main__":
    main()
