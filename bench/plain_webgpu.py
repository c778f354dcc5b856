"""The peer: plain ONNX Runtime on the same provider, with its tensors kept on the device."""

import ctypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from fused_decoders import FusedDecoder
from server import BUILD, ROOT

PROVIDER = BUILD / "lib/stagepipe/onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so"


class Plain:
    def __init__(self) -> None:
        # Or it would not offer itself where /sys hides the GPU. It still takes the best adapter.
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        for folder in (BUILD, ROOT / ".toolchain"):  # The machine may have no loader of its own.
            if (folder / "lib/libvulkan.so.1").exists():
                ctypes.CDLL(str(folder / "lib/libvulkan.so.1"))
        onnxruntime.set_default_logger_severity(3)
        onnxruntime.register_execution_provider_library("webgpu", str(PROVIDER))
        devices = onnxruntime.get_ep_devices()
        self._device = next(each for each in devices if each.ep_name.startswith("WebGpu"))

    def _session(self, model: Path, sizes: dict[str, int], **settings: str) -> Any:
        options = onnxruntime.SessionOptions()
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        options.add_provider_for_devices([self._device], settings)
        session = onnxruntime.InferenceSession(model, options)
        session.disable_fallback()
        return session

    def _tensor(self, shape: list[int], kind: type) -> Any:
        memory = self._device.memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
        return onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, kind, memory_info=memory)

    def bert(self, model: Path, batch: int, length: int) -> Callable[[float], float]:
        """A function from seconds to the requests a second in that time."""
        session = self._session(model, {})
        ones = np.ones((batch, length), np.int64)

        def measure(seconds: float) -> float:
            start, count = time.perf_counter(), 0
            while time.perf_counter() < start + seconds:
                session.run(None, {"input_ids": ones, "attention_mask": ones})
                count += 1
            return count / (time.perf_counter() - start)

        measure(1)
        return measure

    def generation(
        self, model: Path, form: FusedDecoder, prompt: int, new: int
    ) -> Callable[[], float]:
        """A function that generates once, and gives the new tokens a second.

        Past and present are one buffer on the device, as in onnxruntime-genai.
        """
        session = self._session(model, {})
        binding = session.io_binding()
        for cache in (f"{i}.{part}" for i in range(form.layers) for part in ("key", "value")):
            buffer = self._tensor([1, form.cache_heads, prompt + new, form.size], form.floats)
            binding.bind_ortvalue_input(f"past_key_values.{cache}", buffer)
            binding.bind_ortvalue_output(f"present.{cache}", buffer)

        def measure() -> float:
            start, tokens = time.perf_counter(), list(range(prompt))
            for length in range(prompt, prompt + new):
                binding.bind_cpu_input("input_ids", np.array([tokens]))
                binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
                binding.bind_output("logits")
                session.run_with_iobinding(binding)
                tokens = [int(binding.get_outputs()[-1].numpy()[0, -1].astype("f4").argmax())]
            return new / (time.perf_counter() - start)

        measure()
        return measure
