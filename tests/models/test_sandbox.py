"""Small ONNX and LiteRT files that would exhaust the memory, or never terminate."""

import subprocess
import sys

import onnx
import pytest

from cloning.errors import CloningError
from cloning.models import sandbox
from cloning.models.onnx.converter import convert_to_onnx
from cloning.steering.pilot import open_model
from tests.model_files import write_steering_model

HUGE_ALLOCATION_NODES = """
    shape = Constant <value = int64[2] {50000, 20000}> ()
    expanded = Expand(mean, shape)
    result = ReduceMax <keepdims = 0> (expanded)
"""
INFINITE_LOOP_NODES = """
    always = Constant <value = bool {1}> ()
    result = Loop(, always, mean) <body = body (int64 step, bool condition, float x) => (bool next_condition, float y) {
        next_condition = Identity(condition)
        y = Sin(x)
    }>
"""


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_MEMORY_BYTES", 300 * 2**20)
    monkeypatch.setattr(sandbox, "MAX_CPU_S", 3)


@pytest.mark.parametrize(
    ("nodes", "resource"),
    [
        pytest.param(HUGE_ALLOCATION_NODES, "memory", id="memory"),
        pytest.param(INFINITE_LOOP_NODES, "seconds", id="CPU time", marks=pytest.mark.slow),
    ],
)
def test_sandbox_kills_onnx_graph_over_limit(nodes, resource, tmp_path, low_limits):
    source = f"""
        <ir_version: 7, opset_import: ["": 14]>
        unbounded (float[1, 160, 320, 3] image) => (float[1, 1] output) {{
            mean = ReduceMean <keepdims = 0> (image)
            {nodes}
            output_shape = Constant <value = int64[2] {{1, 1}}> ()
            output = Reshape(result, output_shape)
        }}"""
    onnx.save(onnx.parser.parse_model(source), tmp_path / "unbounded.onnx")
    with pytest.raises(CloningError, match=rf"unbounded\.onnx is over the limit .* {resource}"):
        open_model(tmp_path / "unbounded.onnx")


@pytest.mark.slow
def test_sandbox_kills_litert_graph_over_memory_limit(tmp_path, low_limits):
    from cloning.models.backend import tf

    @tf.function(input_signature=[tf.TensorSpec((1, 160, 320, 3))], autograph=False)
    def tile_image(image):
        return tf.reshape(tf.reduce_max(tf.tile(image, (2000, 1, 1, 1))), (1, 1))

    converter = tf.lite.TFLiteConverter.from_concrete_functions([tile_image.get_concrete_function()])
    (tmp_path / "unbounded.tflite").write_bytes(converter.convert())
    with pytest.raises(CloningError, match=r"unbounded\.tflite is over the limit .* memory"):
        open_model(tmp_path / "unbounded.tflite")


def test_sandbox_reports_runtime_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_CHILD_SCRIPT", "import os; os._exit(139)")
    (tmp_path / "model.onnx").write_bytes(b"\x08\x07")
    with pytest.raises(CloningError, match="crashes its runtime"):
        open_model(tmp_path / "model.onnx")


@pytest.mark.slow
def test_sandbox_does_not_import_from_working_directory(tmp_path):
    graph = open_model(write_steering_model(tmp_path / "model.h5")).network.graph
    (tmp_path / "model.onnx").write_bytes(convert_to_onnx(graph))
    (tmp_path / "onnxruntime.py").write_text("open('imported', 'w')")
    script = "from cloning.steering.pilot import open_model; open_model('model.onnx', 'none')"
    subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, check=True)
    assert not (tmp_path / "imported").exists()
