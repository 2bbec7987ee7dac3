"""Save the untrained network that `cloning train` builds, and print its samples per second on one fixed batch.

python -m benchmarks.training_step RECORDING RECIPE_JSON OUTPUT.keras CUSTOM_NETWORK

`benchmarks.training` runs this in a separate process. CUSTOM_NETWORK is FILE.py:FUNCTION, or an empty string.
"""

import json
import sys
import time

import numpy as np

import cloning
from cloning.steering.networks import create_network
from cloning.training.model_factory import ModelFactory
from cloning.training.optimizers import Muon

MEASUREMENT_S = 3


def main() -> None:
    recording_path, recipe_json, output_path, custom_network = sys.argv[1:]
    recipe = cloning.Recipe(**json.loads(recipe_json))
    model_factory = ModelFactory(custom_network) if custom_network else None
    network = create_network(recipe, cloning.read_recording(recording_path), model_factory)
    model = network.build_model()
    model.save(output_path)
    model.compile(Muon(1e-4), "mse")
    images = np.random.default_rng(0).integers(0, 256, (recipe.batch_size, *network.input_transform.size, 3), np.uint8)
    steering = np.zeros((recipe.batch_size, 1), np.float32)
    model.train_on_batch(images, steering)  # traces the graph, which is not timed
    start_s = time.perf_counter()
    step_count = 0
    while time.perf_counter() - start_s < MEASUREMENT_S:
        model.train_on_batch(images, steering)
        step_count += 1
    print(step_count * recipe.batch_size / (time.perf_counter() - start_s))


if __name__ == "__main__":
    main()
