"""The OpenAPI schema, completed with what FastAPI cannot know, and `/docs`, which shows it."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from cxr_triage.api.problems import CODES, CODES_KEY, MEDIA_TYPE, Problem, problem_of
from cxr_triage.triage.pipeline import Pipeline

type Json = dict[str, Any]

_ERROR_ROWS = "\n".join(f"| {code.status} | `{name}` | {code.meaning} |" for name, code in CODES.items())

DESCRIPTION = f"""\
Send a frontal chest X-ray as DICOM, PNG or JPEG. Get back what it shows, how soon it should be read, and
where the model looked. To see that as a picture, open **/v1/overlay**, choose a file and execute.

**This is research software, not a cleared medical device.** Every film still needs a radiologist.

| priority | means |
| --- | --- |
| `stat` | Read it now. The film shows a finding that cannot wait, or the study was ordered STAT. |
| `urgent` | Read it before the routine ones. It shows a finding, or the model cannot vouch for it. |
| `not_assessed` | Only in the worklist: a film could not be assessed. Never treat it as routine. |
| `routine` | The model saw none of the findings that it looks for. That does not mean normal. |

<details><summary>Errors are RFC 9457 problem documents with a stable <code>code</code>.</summary>

| status | code | means |
| --- | --- | --- |
{_ERROR_ROWS}

</details>
"""

# Swagger UI's Reset forgets the file but goes on showing its name, so it could not be chosen again.
_CLEAR_FILE_ON_RESET = b"""<script>
document.addEventListener("click", ({ target }) => {
    if (!target.matches(".btn.reset")) return;
    for (const input of target.closest(".opblock").querySelectorAll("input[type=file]")) input.value = "";
}, true);
</script>"""

_CODES_OF_ANY_ROUTE = ("foreign_host", "cross_origin", "internal_error")


def add_docs(app: FastAPI, pipeline: Pipeline) -> None:
    """Complete the application's schema, and serve Swagger UI from a package, so it needs no internet."""
    generate = app.openapi
    app.openapi = cache(lambda: _complete(generate(), pipeline))  # type: ignore[method-assign]
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        page = get_swagger_ui_html(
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
        return HTMLResponse(bytes(page.body).replace(b"</body>", _CLEAR_FILE_ON_RESET + b"</body>"))


def _complete(schema: Json, pipeline: Pipeline) -> Json:
    models = schema["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):  # Validation errors are problems here too.
        models.pop(unused, None)
    models["Problem"] = Problem.model_json_schema()
    models["Problem"]["properties"]["code"]["enum"] = list(CODES)
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            _describe_errors(path, operation)
            if path in ("/v1/predict", "/v1/overlay"):
                _list_models(operation, pipeline)
    return schema


def _describe_errors(path: str, operation: Json) -> None:
    """Give each error response its codes, with their meanings and an example of each."""
    responses = operation["responses"]
    if CODES_KEY not in responses.get("422", {CODES_KEY: []}):
        del responses["422"]  # FastAPI added it, but this service answers an invalid request with 400.
    names = {name for response in responses.values() for name in response.get(CODES_KEY, ())}
    names.update(_CODES_OF_ANY_ROUTE)
    if "security" in operation:
        names.update(("unauthorized", "forbidden"))
    if path.startswith("/v1/"):
        names.add("unknown_parameter")
    if "parameters" in operation:
        names.add("invalid_request")
    if "application/json" in operation.get("requestBody", {}).get("content", ()):
        names.update(("invalid_request", "upload_timeout", "body_too_large"))
    for status in {CODES[name].status for name in names}:
        codes = {name: code for name, code in CODES.items() if name in names and code.status == status}
        examples = {name: {"value": problem_of(name, c.meaning).model_dump()} for name, c in codes.items()}
        responses[str(status)] = {
            "description": "\n".join(f"- `{name}`: {code.meaning}" for name, code in codes.items()),
            "content": {
                MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}, "examples": examples}
            },
            CODES_KEY: list(codes),
        }
    operation["responses"] = dict(sorted(responses.items()))


def _list_models(operation: Json, pipeline: Pipeline) -> None:
    """Offer the models that are loaded, which are known only at run time."""
    for parameter in operation["parameters"]:
        if parameter["name"] == "model":
            parameter["schema"]["enum"] = list(pipeline.sessions)
