"""wheel_user.py MODEL CHAT_FOLDER MODULE...: imports those in order, and then uses them all."""

import importlib
import sys

import numpy as np

model, chat, *names = sys.argv[1:]
modules = {name: importlib.import_module(name) for name in names}
stagepipe, torch = modules["stagepipe"], modules["torch"]

x = torch.randn(64, 3).T
with stagepipe.Pipeline(model, ranks=2) as pipeline:
    modules["onnx"].checker.check_model(model, full_check=True)
    wanted = modules["onnxruntime"].InferenceSession(model).run(None, {"x": x.contiguous().numpy()})
    np.testing.assert_allclose(pipeline.run(None, {"x": x}), wanted, atol=1e-4)
    assert pipeline.serve(listen="127.0.0.1:0", grpc_listen="127.0.0.1:0")
    assert (x @ x.T).shape == (3, 3)
try:
    stagepipe.Pipeline(__file__)
except stagepipe.InvalidError:
    with stagepipe.Pipeline(chat, ranks=2) as pipeline:
        print(pipeline.chat("@greet"))
