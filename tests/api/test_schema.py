"""What `/docs` tells an integrator is whole and true: its fields, its error codes and its examples."""

import ast
import re
from pathlib import Path

import jsonschema
import pytest

import cxr_triage
from cxr_triage import errors
from cxr_triage.api.application import create_app
from cxr_triage.api.problems import CODES, CODES_KEY, EXCEPTION_HANDLERS
from cxr_triage.runtime.services import Services
from cxr_triage.runtime.settings import ServiceSettings
from tests.machine import free_port
from tests.sending import film, listed, stow, undelivered

SOURCE = Path(cxr_triage.__file__).parent
MANUAL = Path(__file__).parents[2] / "docs/api.md"


@pytest.fixture(scope="module")
def schema(pipeline, tmp_path_factory):
    with Services(ServiceSettings(data_dir=tmp_path_factory.mktemp("schema")), pipeline) as services:
        return create_app(services).openapi()


def operations_of(schema):
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield path, method, operation


def nodes_of(value):
    """Yield every object in a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from nodes_of(child)


def examples_of(node):
    """Return the values that an OpenAPI object, or a JSON schema, offers as examples."""
    examples = node.get("examples", [])
    values = [example["value"] for example in examples.values()] if isinstance(examples, dict) else examples
    return [*values, node["example"]] if "example" in node else values


def resolve(schema, node):
    for option in [node, *node.get("anyOf", ())]:
        if "$ref" in option:
            return schema["components"]["schemas"][option["$ref"].rpartition("/")[2]]
    return node


def subclasses_of(classes):
    for cls in classes:
        yield cls
        yield from subclasses_of(cls.__subclasses__())


def test_every_route_parameter_and_field_is_described(schema):
    bare = []
    for path, method, operation in operations_of(schema):
        bare += [] if operation.get("description") else [f"{method} {path}"]
        parameters = operation.get("parameters", ())
        bare += [f"{path} {each['name']}" for each in parameters if not each.get("description")]
    for name, model in schema["components"]["schemas"].items():
        fields = model.get("properties", {}).items()
        bare += [f"{name}.{field}" for field, about in fields if not about.get("description")]
    assert bare == []


def test_the_schema_explains_the_priorities_and_offers_the_loaded_models(schema, pipeline):
    for priority in ("stat", "urgent", "not_assessed", "routine"):
        assert f"| `{priority}` |" in schema["info"]["description"]
    for path in ("/v1/predict", "/v1/overlay"):
        (model,) = (each for each in schema["paths"][path]["post"]["parameters"] if each["name"] == "model")
        assert model["schema"]["enum"] == list(pipeline.sessions)
        assert "`generative-fsl` is for comparison only" in model["description"]


def test_every_code_is_in_the_schema_under_a_route_that_can_give_it(schema):
    under_routes = {code for node in nodes_of(schema["paths"]) for code in node.get(CODES_KEY, ())}
    assert CODES.keys() - under_routes == {"not_found", "method_not_allowed"}
    assert schema["components"]["schemas"]["Problem"]["properties"]["code"]["enum"] == list(CODES)


def test_the_manual_gives_every_code_with_its_status_and_meaning():
    rows = re.findall(r"^\| (\d{3}) \| `(\w+)` \| (.*) \|$", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    assert rows == [(str(code.status), name, code.meaning) for name, code in CODES.items()]


def test_the_source_raises_no_code_that_the_table_lacks_and_the_table_has_none_to_spare():
    handled = (cls for cls in EXCEPTION_HANDLERS if issubclass(cls, errors.TriageError))
    names = {cls.__name__ for cls in subclasses_of(handled)}
    raised = set()
    mentioned = {"not_found", "method_not_allowed", "body_too_large", "database_unavailable"}
    for file in SOURCE.rglob("*.py"):
        # The intake lists a refused film under its cause, and answers with no problem document.
        if file.relative_to(SOURCE).parts[0] in ("cli", "validation", "ingest") or file.name == "problems.py":
            continue
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=code), *_]) if name in names:
                    raised.add(code)
                case ast.Constant(value=str(text)):
                    mentioned.add(text)
    assert len(raised) > 20
    assert raised - CODES.keys() <= {"cannot_read"}  # Only a path can be unreadable, and HTTP takes none.
    assert CODES.keys() <= mentioned


def test_every_example_fits_its_own_schema(schema):
    checked = 0
    for node in nodes_of({"paths": schema["paths"], "components": schema["components"]}):
        for example in examples_of(node):
            jsonschema.validate(example, {**node.get("schema", node), "components": schema["components"]})
            checked += 1
    assert checked > 100


def queries_of(schema, operation):
    """Yield the query that /docs fills in, and then that query with each other example and choice."""
    parameters = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
    prefilled = {}
    for each in parameters:
        offered = [*examples_of(each), *examples_of(each["schema"]), each["schema"].get("default")]
        prefilled |= {} if offered[0] is None else {each["name"]: offered[0]}
    yield prefilled
    for each in parameters:
        choices = resolve(schema, each["schema"]).get("enum", ())
        for value in [*examples_of(each), *examples_of(each["schema"]), *choices]:
            yield prefilled | {each["name"]: value}


def bodies_of(schema, operation, dicom):
    """Yield the arguments that send each of an operation's example bodies."""
    content = operation.get("requestBody", {}).get("content")
    if not content:
        yield {}
    elif "application/json" in content:
        media = content["application/json"]
        model = resolve(schema, media["schema"])
        examples = examples_of(media) or examples_of(media["schema"]) or examples_of(model)
        # Without an example, Swagger UI fills in every field, and makes up what has no example of its own.
        examples = examples or [{name: examples_of(field)[0] for name, field in model["properties"].items()}]
        yield from ({"json": example} for example in examples)
    else:
        # Swagger UI offers the first type, and after Reset it sends the file's example if there is one.
        assert next(iter(content)) == "multipart/form-data"
        assert content["multipart/form-data"]["schema"]["properties"]["file"]["example"] == ""
        yield {"files": {"file": dicom}}


def test_every_example_request_works(make_client, schema):
    nowhere = f"http://127.0.0.1:{free_port()}"  # Results then wait, so that there is one to give up.
    client = make_client(PACS_URL=nowhere)
    failures = []
    for path, method, operation in operations_of(schema):
        dicom = film(StudyInstanceUID="2.25.1", StationName="XR1")
        stow(client, dicom).raise_for_status()
        url = path.format(
            uid="2.25.1",
            study_id=listed(client, status="all")[0]["id"],
            delivery_id=undelivered(client)[0]["id"],
        )
        for query in queries_of(schema, operation):
            for body in bodies_of(schema, operation, dicom):
                response = client.request(method, url, params=query, **body)
                if not response.is_success:
                    failures.append((method, path, query, body.get("json"), response.text))
    assert failures == []
