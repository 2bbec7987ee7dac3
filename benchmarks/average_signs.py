"""Average the weights of two sign classifiers, and prepend a slight zoom. See models/signs.md.

python -m benchmarks.average_signs first.h5 second.h5 --out signs.h5

This is the last step in making the shipped classifier. The second model must be fine-tuned from the first.
"""

from pathlib import Path

from benchmarks.common import create_parser
from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.signs.classifier.inference import SignClassifier

MARGIN_PX = 2  # the hardest crops are the smallest, and GTSRB gives those the widest border


def main() -> None:
    parser = create_parser(__doc__, "--out")
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("--weight", type=float, default=0.7, help="the second model's weight in the average")
    args = parser.parse_args()
    model = keras.models.load_model(args.first, compile=False)
    second_model = keras.models.load_model(args.second, compile=False)
    weight_pairs = zip(model.get_weights(), second_model.get_weights(), strict=True)
    model.set_weights([(1 - args.weight) * first + args.weight * second for first, second in weight_pairs])

    image = keras.Input(model.input_shape[1:], name="image")
    output = keras.layers.Resizing(*model.input_shape[1:3])(keras.layers.Cropping2D(MARGIN_PX)(image))
    for layer in model.layers[1:]:
        output = layer(output)
    base_metadata = SignClassifier(args.first).network.model_metadata
    metadata = ModelMetadata(task="signs", class_names=base_metadata.class_names, recipe=base_metadata.recipe)
    save_model(keras.Model(image, output), args.out, metadata)


if __name__ == "__main__":
    main()
