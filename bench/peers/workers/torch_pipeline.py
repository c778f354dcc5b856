"""torch_pipeline MODEL STORE RANK CONTROL: two stages in torch.distributed.pipelining, on gloo."""

import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.nn import Module

from .control import Inputs, serve
from .torch_halves import HALVES
from .torch_tuning import tuned

# No barrier parts the steps, so the first stage fills the next while the second ends this one.
# More would only lengthen the overrun past a deadline.
MICROBATCHES = 16
# The schedule's own messages have tag 0.
ANOTHER_STEP = 1


def as_tuple(values: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return values if isinstance(values, tuple) else (values,)


class Timed(Module):
    """Notes when each microbatch ends, which a schedule does not tell."""

    def __init__(self, half: Module) -> None:
        super().__init__()
        self.half_model = half
        self.times: list[float] = []
        self.outputs: tuple[Tensor, ...] = ()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        # gloo sends only contiguous tensors.
        self.outputs = tuple(value.contiguous() for value in as_tuple(self.half_model(*inputs)))
        self.times.append(time.monotonic())
        return self.outputs


def schedule(module: Timed, rank: int, sample: tuple[Tensor, ...]) -> Any:
    stage = PipelineStage(module, rank, 2, torch.device("cpu"), sample, module(*sample))
    return ScheduleGPipe(stage, MICROBATCHES)


class First:
    def __init__(self, half: Module, inputs: Inputs) -> None:
        sample = tuple(map(torch.from_numpy, inputs.values()))
        module = Timed(tuned(half, sample))
        dist.send_object_list([module(*sample)], dst=1)
        self._schedule = schedule(module, 0, sample)
        self._batch = [torch.cat([value] * MICROBATCHES) for value in sample]

    def run(self, deadline: float) -> list[float]:
        while True:
            notice = dist.isend(torch.tensor([True]), dst=1, tag=ANOTHER_STEP)
            self._schedule.step(*self._batch)
            notice.wait()
            if time.monotonic() >= deadline:
                dist.send(torch.tensor([False]), dst=1, tag=ANOTHER_STEP)
                return []

    def answer(self) -> list[NDArray[Any]]:
        return []


class Second:
    def __init__(self, half: Module) -> None:
        received: list[Any] = [None]
        dist.recv_object_list(received, src=0)
        (sample,) = received
        self._module = Timed(tuned(half, sample))
        self._schedule = schedule(self._module, 1, sample)

    def run(self, deadline: float) -> list[float]:
        self._module.times = []
        another = torch.tensor([False])
        while True:
            dist.recv(another, src=0, tag=ANOTHER_STEP)
            if not another:
                return self._module.times
            self._schedule.step(return_outputs=False)

    def answer(self) -> list[NDArray[Any]]:
        return [value.numpy() for value in self._module.outputs]


def main() -> None:
    model, store, number, control = sys.argv[1:]
    rank = int(number)
    torch.set_num_threads(1)
    torch.set_num_interop_threads(1)

    def load(inputs: Inputs) -> First | Second:
        dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
        half = HALVES[model]()[rank]
        return Second(half) if rank else First(half, inputs)

    with torch.inference_mode():
        serve(control, load)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
