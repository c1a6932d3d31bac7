"""Weights that the gguf package and ONNX Runtime have quantized."""

import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import matmul_nbits_quantizer

import pestle.torch


@pytest.mark.parametrize("kind", [gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0])
def test_gguf(random, tmp_path, kind):
    data = gguf.quantize(random.standard_normal((21, 96), np.float32), kind)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tensor("weight", data, raw_dtype=kind)
    for step in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        step()
    layer = pestle.Linear.from_gguf(gguf.GGUFReader(tmp_path / "model.gguf").tensors[0])
    np.testing.assert_array_equal(layer.dequantize(), gguf.dequantize(data, kind))

    module = pestle.torch.Linear.from_layer(layer)
    pestle.torch.save(module, tmp_path / "layer")
    loaded = pestle.torch.load(torch.nn.Linear(96, 21, bias=False), tmp_path / "layer")
    np.testing.assert_array_equal(loaded.weight.dequantize(), layer.dequantize())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_matmul_nbits(random, bits, is_symmetric):
    weight = onnx.numpy_helper.from_array(random.standard_normal((90, 21), np.float32), "w")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "", [x], [y], [weight]
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10
    )
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        model, bits=bits, block_size=32, is_symmetric=is_symmetric
    )
    quantizer.process()
    model = quantizer.model.model
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}

    layer = pestle.Linear.from_matmul_nbits(
        *(constants[name] for name in model.graph.node[0].input[1:]), inputs=90, bits=bits
    )
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"x": np.eye(90, dtype=np.float32)}
    )
    np.testing.assert_allclose(layer.dequantize(), expected.T, atol=5e-7)
