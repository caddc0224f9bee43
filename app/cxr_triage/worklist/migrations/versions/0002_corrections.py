"""Corrections, history, orders and merges. Each waiting result becomes a self-contained message.

The JSON is written out here, and not by today's types, so that later changes to those cannot alter it.
"""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from cxr_triage.worklist.search import search_text

revision = "0002"
down_revision = "0001"

Json = dict[str, Any]

_MOMENT = sa.DateTime(timezone=True)
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_UNREAD = sa.text("read_at IS NULL")
_PRIORITIES = ("stat", "urgent", "not_assessed", "routine")
_EXCLUDED_RANK = 4
_OPACITY_CODE = {"value": "lung_opacity", "scheme": "99CXRTRIAGE", "meaning": "Lung opacity"}
_BATCH = 200


def upgrade() -> None:
    """Add the new columns and tables, convert every row, and drop the columns that JSON now holds."""
    _add_columns()
    _add_tables()
    connection = op.get_bind()
    tables = sa.MetaData()
    tables.reflect(connection, only=["studies", "films", "deliveries"])
    _convert(connection, tables)

    for name in ("prior", "label", "cause", "reason", "prediction"):
        op.execute(f'ALTER TABLE films DROP COLUMN "{name}"')  # Rebuilding the table would copy each picture.
    op.drop_index("ix_studies_queue", "studies")
    op.drop_index("ix_studies_rank", "studies")
    op.drop_index("ix_deliveries_turn", "deliveries")
    queue = ["tier", "turn_at", "id"]
    op.create_index("ix_studies_queue", "studies", queue, sqlite_where=_UNREAD, postgresql_where=_UNREAD)
    op.create_index("ix_studies_rank", "studies", ["rank", "read_at", "tier", "turn_at"])
    op.create_index("ix_studies_patient", "studies", ["patient_id", "taken_on"])
    op.create_index("ix_studies_accession_number", "studies", ["accession_number"])
    op.create_index("ix_films_sop_instance_uid", "films", ["sop_instance_uid"])
    op.create_index("ix_deliveries_turn", "deliveries", ["tier", "id", "kind", "due_at"])


def _add_columns() -> None:
    for name in ("patient_issuer", "sex", "description", "taken_time"):
        op.add_column("studies", sa.Column(name, sa.Text, nullable=False, server_default=""))
    for name in ("was_old", "has_film", "withdrawn", "patient_conflict", "final_report"):
        op.add_column("studies", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("studies", sa.Column("birth_date", sa.Date))
    op.add_column("studies", sa.Column("turn_at", _MOMENT))
    op.add_column("studies", sa.Column("prior_cause", sa.Text))
    op.add_column("studies", sa.Column("findings", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("studies", sa.Column("reader_findings", sa.JSON))
    op.add_column("studies", sa.Column("state", sa.Text, nullable=False, server_default="{}"))
    op.add_column("films", sa.Column("instance", sa.Text, nullable=False, server_default=""))
    op.add_column("deliveries", sa.Column("subject", sa.Text, nullable=False, server_default=""))
    op.add_column("deliveries", sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
    op.add_column("deliveries", sa.Column("refused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("deliveries", sa.Column("rendered", sa.LargeBinary))


def _add_tables() -> None:
    op.create_table(
        "history",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column(
            "study_id", sa.Text, sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("at", _MOMENT, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "orders",
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("accession_number", sa.Text, primary_key=True),
        sa.Column("patient_issuer", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("changed_at", _MOMENT, nullable=False, index=True),
    )
    op.create_table(
        "merges",
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("patient_issuer", sa.Text, primary_key=True),
        sa.Column("survivor_id", sa.Text, nullable=False, index=True),
        sa.Column("survivor", sa.Text, nullable=False),
        sa.Column("changed_at", _MOMENT, nullable=False),
    )


def _convert(connection: sa.Connection, tables: sa.MetaData) -> None:
    studies = tables.tables["studies"]
    films = tables.tables["films"]
    other = studies.alias()
    in_conflict = sa.exists().where(other.c.study_uid == studies.c.study_uid, other.c.id != studies.c.id)
    connection.execute(studies.update().where(in_conflict), {"patient_conflict": True})

    film_columns = [column for column in films.c if column.name not in ("picture", "heatmaps")]
    the_film = (films.c.study_id == sa.bindparam("study")) & (
        films.c.sop_instance_uid == sa.bindparam("film")
    )
    for batch in _batches(connection, studies):
        converted = {row.id: _Study(row) for row in batch}
        for film in connection.execute(sa.select(*film_columns).where(films.c.study_id.in_(converted))):
            converted[film.study_id].add_film(film)
        _convert_messages(connection, tables, converted)
        study_rows = [study.columns() for study in converted.values()]
        connection.execute(studies.update().where(studies.c.id == sa.bindparam("study")), study_rows)
        film_rows = [
            {"study": study_id, "film": uid, "instance": json.dumps(instance)}
            for study_id, study in converted.items()
            for uid, instance in study.instances.items()
        ]
        if film_rows:
            connection.execute(films.update().where(the_film), film_rows)


def _convert_messages(connection: sa.Connection, tables: sa.MetaData, studies: dict[str, _Study]) -> None:
    films = tables.tables["films"]
    deliveries = tables.tables["deliveries"]
    columns = [column for column in deliveries.c if column.name != "picture"]
    waiting = sa.select(*columns).where(deliveries.c.study_id.in_(studies)).order_by(deliveries.c.id)
    offered = {}
    for row in connection.execute(waiting).all():
        subject, message = studies[row.study_id].convert_message(row)
        # An overlay is now drawn when it is sent, over the film's bare picture.
        of_film = sa.select(films.c.picture).filter_by(study_id=row.study_id, sop_instance_uid=subject)
        picture = of_film.scalar_subquery()
        change = {"subject": subject, "payload": json.dumps(message)}
        this = deliveries.update().where(deliveries.c.id == row.id).values(change)
        connection.execute(this.values(picture=picture) if row.kind == "overlay" else this)
        if subject and row.last_error and "cannot be reached" not in row.last_error:
            offered[row.study_id, subject] = (row, message, picture)

    # The PACS may have such an object, in bytes that are no longer written. So its UID is not used again.
    for (study_id, subject), (row, message, picture) in offered.items():
        connection.execute(deliveries.delete().filter_by(study_id=study_id, subject=subject))
        replacement = studies[study_id].reissue(subject, message)
        for kind in ("report", "overlay", "rejection"):
            payload = json.dumps(replacement | {"kind": kind})
            fresh = {name: getattr(row, name) for name in ("study_id", "tier", "created_at", "due_at")}
            fresh |= {"subject": subject, "kind": kind, "attempts": 0, "payload": payload}
            connection.execute(
                deliveries.insert().values(fresh | {"picture": picture if kind == "overlay" else None})
            )


def _batches(connection: sa.Connection, studies: sa.Table) -> Iterator[list[sa.Row[Any]]]:
    last = ""
    while batch := connection.execute(
        studies.select().where(studies.c.id > last).order_by(studies.c.id).limit(_BATCH)
    ).all():
        yield list(batch)
        last = batch[-1].id


class _Study:
    """One study of schema 0001, with its films."""

    def __init__(self, row: sa.Row[Any]) -> None:
        self.instances: dict[str, Json] = {}
        self._row = row
        self._since = _aware(row.waiting_since)
        self._places: dict[str, tuple[int, float]] = {}

    def add_film(self, film: sa.Row[Any]) -> None:
        """Convert a film. All that is known of its header is what its study kept."""
        row = self._row
        header = {
            "study_uid": row.study_uid,
            "sop_instance_uid": film.sop_instance_uid,
            "patient": {"id": row.patient_id, "name": row.patient_name},
            "accession_number": row.accession_number,
            "taken_on": row.taken_on and row.taken_on.isoformat(),
        }
        outcome = {
            "reason": film.reason,
            "assessment": film.prediction and _assessment(film.prediction),
            "cause": film.cause,
            "excluded": film.rank == _EXCLUDED_RANK,
        }
        instance = {
            "header": header,
            "outcome": outcome,
            "received_at": self._since.isoformat(),
            "migrated": True,
        }
        self.instances[film.sop_instance_uid] = instance
        self._places[film.sop_instance_uid] = (film.rank, -(film.urgency or 0))

    def convert_message(self, row: sa.Row[Any]) -> tuple[str, Json]:
        """Return the subject and the message of a waiting result. A DICOM object keeps its UIDs."""
        study = self._row
        snapshot = {
            "id": study.id,
            "revision": study.revision,
            "waiting_since": self._since.isoformat(),
            "priority": _PRIORITIES[study.rank],
            "requested_priority": study.requested_priority,
            "prior": study.prior,
            "patient_conflict": study.patient_conflict,
        }
        message = {"kind": row.kind, "action": "new", "study": snapshot}
        if row.kind == "webhook":
            leading = self._leading()
            message |= self._sent() | {
                "priority": snapshot["priority"],
                "reason": study.reason,
                "cause": study.cause,
                "assessment": leading["outcome"]["assessment"],
            }
            return "", message

        result = json.loads(row.payload)
        source = result["source"]
        answer = result["prediction"]
        film = [
            source[name]
            for name in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
        ]
        model = answer["model"]
        facts = [*film, source["PatientID"], model["name"], model["version"], answer["priority"]]
        sent = {
            "uid_seed": "\n".join([*facts, *answer["probabilities"]]),
            "created_at": result["made_at"],
            "header": _header(source),
        }
        message |= sent | {
            "priority": answer["priority"],
            "reason": answer["reason"],
            "assessment": _assessment(answer, self.instances.get(source["SOPInstanceUID"])),
            "orientation": list(filter(None, source.get("PatientOrientation", "").split("\\"))),
        }
        if instance := self.instances.get(source["SOPInstanceUID"]):
            instance["sent"] = sent | {"kinds": ["report", "overlay"]}
        return source["SOPInstanceUID"], message

    def reissue(self, subject: str, message: Json) -> Json:
        """Turn a film's waiting result into a replacement of itself, under new UIDs."""
        earlier = {name: message[name] for name in ("uid_seed", "created_at", "header")}
        earlier["kinds"] = ["report", "overlay"]
        seed = f"{earlier['uid_seed']}\nreissued"
        self.instances[subject]["sent"] = earlier | {"uid_seed": seed}
        return message | {"action": "replacement", "uid_seed": seed, "replaces": earlier}

    def columns(self) -> Json:
        """Return the study's new columns."""
        row = self._row
        longest = timedelta(minutes=30) if row.rank == 0 else timedelta(hours=4)
        outcomes = [instance["outcome"] for instance in self.instances.values()]
        is_found = any(
            outcome["assessment"] and outcome["assessment"]["findings"][0]["present"] for outcome in outcomes
        )
        sent = self._sent() | {"kinds": ["webhook"]} if self.instances else None
        return {
            "study": row.id,
            "search_text": search_text(row.patient_name, row.patient_id, row.accession_number),
            "turn_at": self._since + longest * (1 - (0.5 if row.urgency is None else row.urgency)),
            "prior_cause": "date" if row.prior else None,
            "was_old": row.prior,
            "has_film": not all(outcome["excluded"] for outcome in outcomes),
            "findings": ["opacity"] if is_found else [],
            "state": json.dumps({"tagged_priority": row.requested_priority, "sent": sent}),
        }

    def _leading(self) -> Json:
        return self.instances[min(self._places, key=self._places.__getitem__)]

    def _sent(self) -> Json:
        return {
            "uid_seed": f"{self._row.id}\n{self._row.revision}\n{self._since.isoformat()}",
            "created_at": _aware(self._row.changed_at).isoformat(),
            "header": self._leading()["header"],
        }


def _assessment(prediction: Json, instance: Json | None = None) -> Json:
    """Convert a prediction. The model of the time looked for one finding, which set the priority.

    A waiting result has its order's priority in place of the model's, which `instance` still has.
    """
    own = (instance["outcome"]["assessment"] if instance else None) or prediction
    is_present = own["priority"] != "routine"
    is_drawn = is_present and prediction["explained"] != "normal"
    opacity = {
        "name": "opacity",
        "words": "opacity",
        "code": _OPACITY_CODE,
        "probability": 1 - prediction["probabilities"].get("normal", 0),
        "present": is_present,
        "priority": own["priority"],
        "map": prediction["heatmap"] if is_drawn else None,
    }
    kept = ("urgency", "label", "probabilities", "involvement", "limits", "inverted", "model")
    return {name: prediction[name] for name in kept} | {
        "priority": own["priority"],
        "reason": own["reason"],
        "findings": [opacity],
    }


def _header(source: dict[str, str]) -> Json:
    return {
        "study_uid": source["StudyInstanceUID"],
        "series_uid": source["SeriesInstanceUID"],
        "sop_class_uid": source["SOPClassUID"],
        "sop_instance_uid": source["SOPInstanceUID"],
        "patient": {
            "id": source["PatientID"],
            "issuer": source.get("IssuerOfPatientID", ""),
            "name": source.get("PatientName", ""),
            "birth_date": _day(source.get("PatientBirthDate")),
            "sex": source.get("PatientSex", ""),
        },
        "accession_number": source.get("AccessionNumber", ""),
        "study_number": source.get("StudyID", ""),
        "referring_physician": source.get("ReferringPhysicianName", ""),
        "study_description": source.get("StudyDescription", ""),
        "study_date": _day(source.get("StudyDate")),
        "study_time": source.get("StudyTime", ""),
    }


def _day(text: str | None) -> str | None:
    return date.fromisoformat(text).isoformat() if text else None


def _aware(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
