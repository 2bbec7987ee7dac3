"""NVIDIA's network (Bojarski et al., arXiv 1604.07316), as the course teaches it. Copy it, and make it your own.

python train.py --data udacity --network examples/model.py:build
"""

from keras import Input, Sequential
from keras.layers import Conv2D, Dense, Dropout, Flatten, Lambda


def build(input_shape):
    """Build the network. `input_shape` is (66, 200, 3): the road without sky and hood, in RGB from 0 to 255."""
    model = Sequential()
    model.add(Input(input_shape))
    model.add(Lambda(lambda x: x / 127.5 - 1.0))
    model.add(Conv2D(24, (5, 5), strides=(2, 2), activation="elu"))
    model.add(Conv2D(36, (5, 5), strides=(2, 2), activation="elu"))
    model.add(Conv2D(48, (5, 5), strides=(2, 2), activation="elu"))
    model.add(Conv2D(64, (3, 3), activation="elu"))
    model.add(Conv2D(64, (3, 3), activation="elu"))
    model.add(Dropout(0.5))
    model.add(Flatten())
    model.add(Dense(100, activation="elu"))
    model.add(Dense(50, activation="elu"))
    model.add(Dense(10, activation="elu"))
    model.add(Dense(1))  # the steering, from -1 (full left) to 1 (full right)
    return model
