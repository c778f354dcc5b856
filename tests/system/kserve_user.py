"""kserve_user.py GRPC_ADDRESS URL: sends x.npy by KServe's own clients, and saves each answer."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def request():
    x = np.load("x.npy")
    tensor = InferInput("x", list(x.shape), "FP32")
    tensor.set_data_from_numpy(x)
    return InferRequest("m", [tensor])


async def main(address, url):
    async with InferenceGRPCClient(address) as client:
        assert await client.is_server_ready()
        assert await client.is_model_ready("m")
        np.save("grpc.npy", (await client.infer(request())).outputs[0].as_numpy())
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_ready(url)
    np.save("rest.npy", (await client.infer(url, request(), "m")).outputs[0].as_numpy())


asyncio.run(main(*sys.argv[1:]))
