"""LitServe with batching, on ONNX Runtime in float. It makes no heatmap."""

from typing import Any

import litserve
import numpy as np
import onnxruntime
import typer
from fastapi import Request
from numpy.typing import NDArray

from benchmarks.load import HOST
from benchmarks.peers import USUAL_SIZE, pictures


class Classifier(litserve.LitAPI):  # type: ignore[misc]
    """The ResNet50 behind LitServe's hooks."""

    def __init__(self, graph: str, *, threads: int, batch: int) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.002, api_path="/v1/predict")
        self.graph = graph
        self.threads = threads

    def setup(self, device: str) -> None:
        """Load the graph in a worker process."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
        if device != "cpu":
            onnxruntime.preload_dlls()
        self.session = onnxruntime.InferenceSession(self.graph, options, providers=[provider])
        assert self.session.get_providers()[0] == provider

    def decode_request(self, request: Request) -> NDArray[np.float32]:
        """Turn one upload into the network's input."""
        return pictures.normalise(pictures.read(request["file"].file.read(), USUAL_SIZE))

    def predict(self, films: NDArray[np.float32]) -> Any:
        """Run a batch."""
        return self.session.run(None, {"films": films})[0]

    def encode_response(self, output: NDArray[np.float32]) -> dict[str, Any]:
        """Turn one film's output into its answer."""
        return {"probabilities": dict(zip(pictures.LABELS, output.tolist(), strict=True))}


def main(
    graph: str, *, port: int = 0, workers: int = 1, threads: int = 1, batch: int = 8, device: str = "cpu"
) -> None:
    """Serve a prediction for each film."""
    server = litserve.LitServer(
        Classifier(graph, threads=threads, batch=batch),
        accelerator=device,
        devices=1,
        workers_per_device=workers,
        healthcheck_path="/readyz",
    )
    server.run(host=HOST, port=port, num_api_servers=1, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
