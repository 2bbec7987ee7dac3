"""Time `cloning train` against the most used public pipeline, on the same network, input size and batch size.

python -m benchmarks.training --data DIR

--data holds udacity/.

Each network is trained twice: by `cloning train` from a cold cache, and by `Model.fit` on a Python generator that
decodes JPEGs. Only `cloning train` also measures the recording, validates each epoch and writes a report.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.common import EXAMPLE_NETWORK, create_parser, print_header, print_row
from benchmarks.process import measure_process

EPOCH_COUNT = 2
# Prints the seconds of the last epoch.
GENERATOR_SCRIPT = """
import math, os, sys, time
import cv2, keras, numpy as np, pandas
data, network_path = sys.argv[1:3]
sample_count, epoch_count, batch_size = map(int, sys.argv[3:])
model = keras.models.load_model(network_path, safe_mode=False)  # saved by this benchmark, and may have a Lambda
height, width = model.input_shape[1:3]
log = pandas.read_csv(os.path.join(data, "driving_log.csv"), skipinitialspace=True)
paths = log[["center", "left", "right"]].to_numpy()
angles = log["steering"].to_numpy()
def generate_batches():
    while True:
        images = np.empty((batch_size, height, width, 3), np.float32)
        labels = np.empty(batch_size, np.float32)
        for index, row in enumerate(np.random.randint(len(log), size=batch_size)):
            camera = np.random.randint(3)
            shift = np.random.uniform(-50, 50)
            image = cv2.imread(os.path.join(data, paths[row, camera]))
            image = cv2.warpAffine(image, np.float32([[1, 0, shift], [0, 1, 0]]), (320, 160))
            label = angles[row] + (0, 0.2, -0.2)[camera] + 0.002 * shift
            if np.random.rand() < 0.5:
                image = cv2.flip(image, 1)
                label = -label
            images[index] = cv2.cvtColor(cv2.resize(image[60:135], (width, height)), cv2.COLOR_BGR2YUV)
            labels[index] = label
        yield images, labels
end_times_s = []
timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: end_times_s.append(time.perf_counter()))
model.compile(keras.optimizers.Adam(1e-4), "mse")
step_count = math.ceil(sample_count / batch_size / epoch_count)
batches = generate_batches()
model.fit(batches, steps_per_epoch=step_count, epochs=epoch_count, shuffle=False, verbose=0, callbacks=[timer])
print(end_times_s[-1] - end_times_s[-2])
"""


def compare_pipelines(name: str, recording_directory: Path, sample_count: int, custom_network: str = "") -> None:
    """Print one table row for each pipeline."""
    with tempfile.TemporaryDirectory() as directory:
        cache_directory = Path(directory, "cache")
        network_path = Path(directory, "network.keras")
        train_arguments = ["-m", "cloning", "train", "--data", recording_directory, "--samples", sample_count]
        train_arguments += ["--set", f"epochs={EPOCH_COUNT}", "--out", Path(directory, "model.h5"), "--json"]
        if custom_network:
            train_arguments += ["--network", custom_network]
        cloning_run = measure_process(train_arguments, cache_directory)
        result = json.loads(cloning_run.stdout)
        recipe = result["recipe"]
        step_arguments = [recording_directory, json.dumps(recipe), network_path, custom_network]
        step_run = measure_process(["-m", "benchmarks.training_step", *step_arguments], cache_directory)
        generator_arguments = [recording_directory, network_path, sample_count, EPOCH_COUNT, recipe["batch_size"]]
        generator_run = measure_process(["-c", GENERATOR_SCRIPT, *generator_arguments], cache_directory)
    for pipeline_name, run, last_epoch_s in (
        ("`cloning train`", cloning_run, result["history"][-1]["seconds"]),
        ("Python generator", generator_run, float(generator_run.stdout)),
    ):
        print_row(
            f"{name}, {recipe['input_width']}x{recipe['input_height']}",
            pipeline_name,
            f"{sample_count:,}",
            f"{run.seconds:.0f}",
            f"{run.peak_mb:.0f}",
            f"{sample_count / run.seconds:,.0f}",
            f"{sample_count / EPOCH_COUNT / last_epoch_s:,.0f}",
            f"{float(step_run.stdout):,.0f}",
        )


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--default-samples", type=int, default=38_400, help="sample count for the default network")
    parser.add_argument("--pilotnet-samples", type=int, default=5_120, help="sample count for PilotNet")
    args = parser.parse_args()
    rate_columns = ("samples/s, launch to exit", "samples/s, last epoch", "samples/s, bare step")
    print_header("network", "pipeline", "samples", "launch to exit, s", "peak MB", *rate_columns)
    compare_pipelines("default", args.data / "udacity", args.default_samples)
    compare_pipelines("PilotNet", args.data / "udacity", args.pilotnet_samples, EXAMPLE_NETWORK)


if __name__ == "__main__":
    main()
