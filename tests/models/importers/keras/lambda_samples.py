"""Prints one line of lambda_samples.jsonl: Lambda functions as marshalled by the running Python, from 2.7 on."""

import base64
import json
import marshal
import sys

SOURCES = {
    "half": "f = lambda x: x / 255.0 - 0.5",
    "integers": "f = lambda x: (x - 128) / 128",
    "reversed": "f = lambda x: -1 + 2 * (1. / 255) * -(3 - x)",
    "one_over_two": "f = lambda x: x / 255 - 1 / 2",
    "mean_colour": "f = lambda x: (x - np.array([104.0, 117.0, 123.0])) / K.constant(64)",
    "closure": "f = (lambda top: lambda x, shift=0: x / top - shift)(1)",
    "in_place": "def f(x):\n low, high = -1, 1\n x /= 255.\n y = x * (high - low)\n y += low\n return y",
    "crop": "f = lambda x: x[:, 4:-2, :, ::-1]",
    "channel": "f = lambda x: x[..., 1:2]",
    "grey": "f = lambda x: K.sum(x / 3, axis=3, keepdims=True)",
    "old_resize": "def f(x):\n from keras.backend import tf as ktf\n return ktf.image.resize_images(x, (6, 10))",
    "new_resize": "def f(x):\n import tensorflow as t\n return t.image.resize(x, size=[6, 10], method='area') / 255",
    "arctangent": "f = lambda x: tf.multiply(tf.atan(x), 2)",
    "unknown_name": "f = lambda x: x / SCALE",
    "unknown_call": "f = lambda x: normalise(x)",
    "branch": "f = lambda x: x if x else -x",
    "square_root": "f = lambda x: x ** 0.5",
    "file": "f = lambda x: open('lambda-ran', 'w') and x",
}

if __name__ == "__main__":
    samples = {"python": ".".join(map(str, sys.version_info[:2]))}
    for name, source in SOURCES.items():
        scope = {}
        exec(compile(source + "\n", "m.py", "exec"), scope)
        samples[name] = base64.b64encode(marshal.dumps(scope["f"].__code__)).decode()
    print(json.dumps(samples, sort_keys=True))
