"""Quotes an error: as one line for a message, and as the few lines that show it."""

from collections.abc import Sequence

from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.chains import chain, whole
from dispatch_operator.core.diagnosis.lines import own_frame
from dispatch_operator.core.diagnosis.transcript import Printed, Raised

ERROR_BYTES = 300
EVIDENCE_BYTES = 700


def quote(line: Printed, matched: Sequence[str], failure: Printed) -> tuple[str, str]:
    """Both hold the matched text. `failure` is what ended the rank, if that is not `line` itself."""
    everything, message = whole(line), line.message if isinstance(line, Raised) else []
    wanted = max((part for part in matched if part in everything), key=len, default="")
    text = next((each for each in (line.text, *message) if wanted in each), everything)
    if text.endswith(":"):
        text = everything
    before, after = [], []
    if failure is not line:
        after = [*_place(failure), failure.text]
    elif isinstance(line, Raised):
        before = _place(line)
        if line.earlier and line.direct:
            before.append(line.earlier.text)
        if not text.startswith(line.text):
            before.append(line.text)
        elif "Last error:" in message:  # NCCL
            after = message[message.index("Last error:") + 1 :][:1]
        elif line.fatal and text == line.text:
            after = message[:2]
    return _fit(before, _excerpt(text, wanted, ERROR_BYTES), after)


def quote_last(lines: Sequence[Printed]) -> tuple[str, str]:
    if not lines:
        return "", ""
    return _fit([line.text for line in lines[-5:-1]], _excerpt(lines[-1].text, "", ERROR_BYTES), [])


def _place(line: Printed) -> list[str]:
    if not isinstance(line, Raised) or line.by_launcher:
        return []
    frames = [frame for link in chain(line.later or line) for frame in reversed(link.frames)]
    return [str(own_frame([*reversed(line.frames), *frames]))] if frames else []


def _fit(before: Sequence[str], error: str, after: Sequence[str]) -> tuple[str, str]:
    room = min(ERROR_BYTES, (EVIDENCE_BYTES - len(error.encode())) // max(1, len(before) + len(after)) - 1)
    lines = [*(_excerpt(each, "", room) for each in before), error, *(_excerpt(each, "", room) for each in after)]
    return error, "\n".join(filter(None, lines))


def _excerpt(text: str, wanted: str, limit: int) -> str:
    """One line of at most `limit` bytes: the start of `text`, and `wanted` even if that is far into it."""
    start = max(0, text.find(wanted))
    for head, lead in ((start, 0), (40, 40), (0, 0)):
        kept = text if head + lead >= start else f"{text[:head]}...{text[start - lead :]}"
        line = printable(kept[: limit + 100], limit).replace("\n", " ")
        if printable(wanted, limit) in line:
            break
    return line
