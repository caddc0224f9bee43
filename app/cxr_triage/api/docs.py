"""`/docs`: Swagger UI, served from an installed package so that it needs no internet."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

DESCRIPTION = """\
Send a frontal chest X-ray as DICOM, PNG or JPEG. Get back what it most likely shows, how soon it should be
read, and where the model looked. To see that as a picture, open **/v1/overlay**, choose a file and execute.

**This is research software, not a cleared medical device.** Every film still needs a radiologist.

Errors are RFC 9457 problem documents with a stable `code`.
"""


def add_docs(app: FastAPI) -> None:
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            title=app.title,
            openapi_url="openapi.json",
            swagger_js_url="docs/assets/swagger-ui-bundle.js",
            swagger_css_url="docs/assets/swagger-ui.css",
            swagger_favicon_url="docs/assets/favicon-32x32.png",
            swagger_ui_parameters={
                "tryItOutEnabled": True,
                "displayRequestDuration": True,
                "defaultModelsExpandDepth": 0,
                "validatorUrl": None,
            },
        )
