"""Run every speed benchmark and its baseline, sequentially. Keep the machine otherwise idle.

python -m benchmarks --data DIR --models DIR

--data holds udacity/, lake-smooth/, gtsrb/ and gtsdb-train/. --models has a subdirectory for each public model.
"""

import subprocess
import sys

from benchmarks.common import create_parser

SPEED_BENCHMARKS = ("bridge", "models", "recordings", "simulator", "signs", "training", "functions", "scale")


def main() -> None:
    args = create_parser(__doc__, "--data", "--models").parse_args()
    for name in SPEED_BENCHMARKS:
        print(f"\n## {name}", flush=True)
        model_arguments = ["--models", args.models] if name == "models" else []
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", "--data", args.data, *model_arguments], check=True)


if __name__ == "__main__":
    main()
