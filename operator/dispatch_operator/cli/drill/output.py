"""Makes up the output of a rank that fails for a given reason, so that a drill goes through the real diagnosis."""

from collections.abc import Sequence
from datetime import datetime

from dispatch_operator.api.policy import Signature
from dispatch_operator.core.diagnosis.errors import find_error
from dispatch_operator.core.diagnosis.signatures import TABLE
from dispatch_operator.core.port import Tail

_TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n    train()\n'


def output_for(reason: str, signatures: Sequence[Signature], now: datetime) -> Tail:
    """An earlier signature may take some of a reason's texts, or all of them."""
    texts = [signature.contains for signature in signatures if signature.reason == reason]
    texts += [text for built_in, _, row in TABLE if built_in == reason for text in row]
    tails = [Tail(0, f"{_TRACEBACK}RuntimeError: {text}\n", now) for text in texts] or [Tail(0, "")]
    return next((tail for tail in tails if find_error(tail, signatures, now).reason == reason), tails[0])
