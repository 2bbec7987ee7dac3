"""Imports TensorFlow and Keras with their logging suppressed. No other module imports them at run time."""

import os
import platform

from cloning.errors import CloningError
from cloning.process.environ import override_environment
from cloning.process.logs import suppress_native_stderr

__all__ = ["keras", "tf"]


def _get_import_environment() -> dict[str, str]:
    """Return the environment variables that TensorFlow and Keras read when they are imported."""
    variables = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3")}
    if platform.machine() == "x86_64":
        # TensorFlow disables oneDNN on most AMD processors, although its convolutions are a third faster there too.
        variables["TF_ENABLE_ONEDNN_OPTS"] = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1")
    return variables


def _describe_import_error(error: Exception) -> str:
    """Return the cause of `error` and its fix, as a clause about TensorFlow."""
    if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        return "is not made for Intel Macs; run this command on another computer, and use its model here"
    if "DLL load failed" in str(error):
        return "could not be imported (a DLL did not load); install Microsoft's Visual C++ Redistributable"
    cause = str(error).strip().partition("\n")[0][:200]
    return f"could not be imported ({cause}); install cloning again in a new virtual environment (python -m venv)"


try:
    with override_environment(**_get_import_environment()), suppress_native_stderr():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()  # GPU discovery writes most of the log output
except Exception as error:  # a version mismatch with NumPy or protobuf can raise any type
    raise CloningError(f"this needs TensorFlow, which {_describe_import_error(error)}") from error
if keras.backend.backend() != "tensorflow":
    raise CloningError(
        f"Keras is already running on {keras.backend.backend()}, and this needs it on TensorFlow; "
        "set KERAS_BACKEND=tensorflow before you import keras"
    )
