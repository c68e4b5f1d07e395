"""How long to wait after a temporary refusal. A job's attempts and a batch's jobs wait by the same formula."""

import hashlib
import math
from datetime import timedelta

from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.units import span

_LONGEST_WAIT = timedelta(days=365)
_LEAST_JITTER = timedelta(seconds=1)


def retry_wait(resolved: Resolved, retries: int) -> timedelta:
    longest = span(resolved.max_wait) if resolved.max_wait else _LONGEST_WAIT
    growth = math.exp(min(retries * math.log(resolved.factor), 50))
    seconds = min(span(resolved.first_wait).total_seconds() * growth, longest.total_seconds())
    return timedelta(seconds=round(seconds, 3))


def jittered(wait: timedelta, seed: str) -> timedelta:
    """Up to half as long again, so that rivals do not come back together. It is never shorter.

    A decision has no randomness, so the amount comes from a hash of `seed`.
    """
    share = hashlib.sha256(seed.encode()).digest()[0] / 256
    return wait + timedelta(seconds=round(max(wait / 2, _LEAST_JITTER).total_seconds() * share, 3))
