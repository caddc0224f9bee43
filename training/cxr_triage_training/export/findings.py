"""The findings that `train robust` can learn, as a bundle declares them before they are fitted."""

from cxr_triage.inference.manifest import OPACITY_SPEC, Code, FindingSpec

_SPECS = (
    OPACITY_SPEC,
    FindingSpec(
        name="effusion",
        words="pleural effusion",
        code=Code(value="60046008", scheme="SCT", meaning="Pleural effusion"),
        threshold=0.5,
    ),
    FindingSpec(
        name="cardiomegaly",
        words="cardiomegaly",
        code=Code(value="8186001", scheme="SCT", meaning="Cardiomegaly"),
        threshold=0.5,
        sided=False,
    ),
    FindingSpec(
        name="pneumothorax",
        words="pneumothorax",
        code=Code(value="36118008", scheme="SCT", meaning="Pneumothorax"),
        threshold=0.5,
        stat_from=0.9,
    ),
)

KNOWN_FINDINGS = {spec.name: spec for spec in _SPECS}
