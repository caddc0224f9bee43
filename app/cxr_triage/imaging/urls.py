"""Pictures inside JSON or HTML."""

import base64
from typing import Literal


def data_url(kind: Literal["jpeg", "png"], picture: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
