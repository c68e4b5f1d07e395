"""Which objects belong to an attempt: as the record names them, and as the backend shows them now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dispatch_operator.api.history import Attempt, RecordedObject, Submission
from dispatch_operator.core.identity import FINGERPRINT_LENGTH, fingerprint
from dispatch_operator.core.port import End, Found, Object, Recorded

MAX_LISTED = 8
_NO_OBJECT = "-" * FINGERPRINT_LENGTH


def record_objects(attempt: Attempt, objects: Sequence[Object]) -> None:
    """Records these objects, by name if they are few and by digest if they are many."""
    ranked = {o.rank: o for o in objects if o.rank is not None}
    listed = objects if len(ranked) <= MAX_LISTED else [o for o in objects if o.rank is None]
    attempt.objects = [RecordedObject(name=o.name, uid=o.uid, rank=o.rank) for o in listed]
    attempt.digest = None
    if len(ranked) > MAX_LISTED:
        marks = (fingerprint(ranked[r].uid) if r in ranked else _NO_OBJECT for r in range(max(ranked) + 1))
        attempt.digest = "".join(marks)


def recorded_objects(submission: Submission, attempt: Attempt) -> Iterator[Recorded]:
    for entry in attempt.objects:
        yield Recorded(submission.number, attempt.number, entry.rank, entry.name, fingerprint(entry.uid))
    digest = attempt.digest or ""
    for rank, start in enumerate(range(0, len(digest), FINGERPRINT_LENGTH)):
        if (mark := digest[start : start + FINGERPRINT_LENGTH]) != _NO_OBJECT:
            yield Recorded(submission.number, attempt.number, rank, None, mark)


@dataclass(frozen=True)
class MatchedObjects:
    objects: Sequence[Object]
    """The recorded objects that are accounted for. One that is gone shows as having ended."""
    unseen: Sequence[Recorded]
    """The recorded objects that the backend neither showed nor proved gone."""

    @property
    def runners(self) -> list[Object]:
        """The objects in which the ranks run. Until those are recorded, it is the parent object that will make them."""
        return [obj for obj in self.objects if obj.rank is not None] or list(self.objects)

    @property
    def awaits_ranks(self) -> bool:
        return not self.unseen and bool(self.objects) and all(obj.delegates for obj in self.objects)

    @property
    def alive(self) -> list[Object]:
        return [obj for obj in self.objects if obj.alive]


def match_objects(submission: Submission, attempt: Attempt, found: Found) -> MatchedObjects:
    """Looks up each object that the record names among those that the backend found."""
    shown = {
        (o.rank, fingerprint(o.uid)): o
        for o in found.objects
        if o.attempt == attempt.number and o.submission == submission.number
    }
    if attempt.reruns and all(len(o.reruns) < attempt.reruns for o in shown.values()):
        # A cache still shows a run that the record knows to be over.
        shown = {}
    gone = {entry: entry.exited_at for entry in found.gone}
    objects, unseen = [], []
    for entry in recorded_objects(submission, attempt):
        if obj := shown.get((entry.rank, entry.fingerprint)):
            objects.append(obj)
        elif entry in gone:
            end = End("unknown", detail="it disappeared before its end could be read")
            name = entry.name or f"rank {entry.rank}"
            objects.append(Object(name, "", rank=entry.rank, end=end, alive=False, exited_at=gone[entry]))
        else:
            unseen.append(entry)
    return MatchedObjects(objects, unseen)
