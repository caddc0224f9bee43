"""The usual stack: FastAPI, PyTorch, pytorch-grad-cam and pydicom's default decoders."""

import base64
import io
from typing import Any

import torch
import typer
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image
from pytorch_grad_cam import GradCAMPlusPlus
from pytorch_grad_cam.utils.image import show_cam_on_image

from benchmarks.load import HOST
from benchmarks.peers import USUAL_NETWORK, USUAL_SIZE, pictures
from benchmarks.peers.network import build


def main(
    *,
    port: int = 0,
    network: str = USUAL_NETWORK,
    size: int = USUAL_SIZE,
    threads: int = 1,
    device: str = "cpu",
    channels_last: bool = False,
) -> None:
    """Serve a prediction and an overlay for each film."""
    torch.set_num_threads(threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = build(network).to(device, memory_format=layout)
    cam = GradCAMPlusPlus(model=model, target_layers=[model.layer4[-1]])
    app = FastAPI()

    # Not in a thread pool: `cam` keeps one film's activations, so a process can work on one film only.
    @app.post("/v1/predict")
    async def predict(file: UploadFile) -> dict[str, Any]:
        picture = pictures.read(await file.read(), size)
        batch = torch.from_numpy(pictures.normalise(picture))[None]
        heatmap = cam(input_tensor=batch, targets=None)[0]
        probabilities = cam.outputs[0].softmax(0).tolist()
        jpeg = io.BytesIO()
        Image.fromarray(show_cam_on_image(picture, heatmap, use_rgb=True)).save(jpeg, "JPEG")
        return {
            "probabilities": dict(zip(pictures.LABELS, probabilities, strict=True)),
            "overlay": f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}",
        }

    @app.get("/readyz")
    async def readyz() -> str:
        return "ready"

    uvicorn.run(app, host=HOST, port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
