"""ONNX models in and out of a GPU."""

import numpy as np
import pytest

import wingrad as wg
from wingrad import nn

onnxruntime = pytest.importorskip("onnxruntime")
conformance = pytest.importorskip("exchange.conformance")
pytestmark = pytest.mark.gpu


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        tokens = self.norm(self.convolution(x)).relu().flatten(2).transpose(1, 2)
        tokens = tokens + wg.arange(8.0).to(x.device)
        return self.attention(tokens, tokens, tokens)[0].reshape(x.shape[0], -1)


def test_a_model_is_exported_from_a_gpu_and_imported_onto_one(tmp_path):
    path, x = tmp_path / "model.onnx", wg.randn(3, 3, 5, 5)
    model = Attending().eval().cuda()
    wg.onnx.export(model, x[:2].cuda(), path, dynamic_batch=True)
    session = onnxruntime.InferenceSession(path)
    (expected,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    imported = wg.onnx.load(path).cuda()
    traced = wg.function(imported)
    with wg.no_grad():
        results = [model(x.cuda()), imported(x.numpy()), *(traced(x.cuda()) for _ in range(3))]
    for result in results:
        assert result.is_cuda
        np.testing.assert_allclose(result.cpu().numpy(), expected, 1e-4, 1e-5)
    with pytest.raises(wg.DeviceError, match=r"float32\(3, 3, 5, 5\) is on cpu.*is on cuda:0"):
        imported(x)


@pytest.mark.slow
def test_the_node_tests_end_as_on_the_cpu():
    verdicts = {case.name: conformance.judge(case, "CUDA") for case in conformance.cases()}
    expected = {case.name: conformance.judge(case)[0] for case in conformance.cases()}
    differing = {name: each for name, each in verdicts.items() if each[0] != expected[name]}
    # These expect 1.9e-7 where the answer is 0. That is the rounding of NumPy's FFT, as on the CPU.
    assert differing.keys() == {"test_dft_inverse", "test_dft_inverse_opset19"}, differing
