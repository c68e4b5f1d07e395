"""How long to wait after a temporary refusal. A job's attempts and a batch's jobs wait by the same formula."""

import math
from datetime import timedelta

from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.units import span

_LONGEST_WAIT = timedelta(days=365)


def retry_wait(resolved: Resolved, retries: int) -> timedelta:
    longest = span(resolved.max_wait) if resolved.max_wait else _LONGEST_WAIT
    growth = math.exp(min(retries * math.log(resolved.factor), 50))
    seconds = min(span(resolved.first_wait).total_seconds() * growth, longest.total_seconds())
    return timedelta(seconds=round(seconds, 3))
