"""Refusing what the tags clearly rule out. Anything blank, local or contradictory is left to the model."""

from cxr_triage.errors import NotFrontalChestError
from cxr_triage.imaging.dicom.tags import Tags


def _terms(words: str) -> frozenset[str]:
    return frozenset(words.split())


_OTHER_MODALITIES = _terms("BMD CT ECG ES GM IO IVOCT IVUS MG MR NM OCT OP OPT PT PX RTDOSE SEG SM US")

# Defined terms, then the meanings and the SNOMED CT and SNOMED RT codes of PS3.16 CID 4010.
_FRONTAL = _terms("AP PA FRONTAL ANTEROPOSTERIOR POSTEROANTERIOR")
_LATERAL = _terms(
    "LL RL LAT LATERAL LEFTLATERAL RIGHTLATERAL XTABLELATERAL "
    "399067008 399173006 399198007 R102CD R10236 R10232"
)

# Defined terms and code meanings of PS3.16 Annex L. Ribs and the sternum are often filmed as a chest.
_CHEST = _terms("CHEST THORAX LUNG")
_OTHER_PARTS = _terms(
    "ABDOMEN ABDOMENANDPELVIS ABDOMENPELVIS ANKLE ARM BLADDER BRAIN BREAST CALCANEUS CERVICALSPINE COCCYX "
    "CSPINE ELBOW EXTREMITY FACE FEMUR FIBULA FINGER FOOT FOREARM HAND HEAD HIP HUMERUS JAW KNEE LEG "
    "LOWERLEG LOWERLIMB LSPINE LSSPINE LUMBARSPINE MANDIBLE NECK ORBIT PATELLA PELVIS SACRUM SHOULDER "
    "SKULL SPINE SSPINE THIGH THORACICSPINE THUMB TIBIA TMJ TOE TSPINE UPPERARM UPPERLIMB WRIST"
)


def check_scope(tags: Tags) -> None:
    if tags.text("Modality") in _OTHER_MODALITIES:
        raise _refusal("not_chest", "its Modality is not that of a chest X-ray")
    parts = {part.removesuffix("JOINT") for part in _said(tags, "BodyPartExamined", "AnatomicRegionSequence")}
    if parts & _OTHER_PARTS and not parts & _CHEST:
        raise _refusal("not_chest", "the body part examined is not the chest")
    views = _said(tags, "ViewPosition", "ViewCodeSequence")
    if views & _LATERAL and not views & _FRONTAL:
        raise _refusal("lateral_view", "it is a lateral view")


def _said(tags: Tags, term: str, codes: str) -> set[str]:
    coded = {code.text(part) for code in tags.items(codes) for part in ("CodeValue", "CodeMeaning")}
    return {tags.text(term), *coded}


def _refusal(code: str, cause: str) -> NotFrontalChestError:
    return NotFrontalChestError(code, f"By its DICOM tags, {cause}. Only frontal chest films are assessed.")
