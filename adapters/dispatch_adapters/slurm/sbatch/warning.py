"""sbatch's --signal, the warning that a job's time limit is near.

Slurm is asked to warn the job script, with a signal of our own, and warning.sh passes on the one that the job named.
So the script knows that the job was warned, and never takes a cancellation's TERM for the warning.
"""

import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass

FORM = "[{R|B}:]SIGNAL[@SECONDS], with a signal's name or a number from 1 to 64, and at most 65535 seconds"
_VALUE = re.compile(r"(R?B?R?):?\s*(?:([0-9]{1,5})|(?:SIG)?([A-Z0-9]+))\s*(?:@([0-9]{0,5}))?", re.IGNORECASE)
_MAX_SIGNAL, _MAX_SECONDS, _DEFAULT_SECONDS = 64, 65535, 60
_WINCH = 28


@dataclass(frozen=True)
class WarningSignal:
    number: int
    seconds: int
    batch: bool
    """B: it is for the script, not for its steps."""
    reservation: bool

    def option(self, rounding: int) -> str:
        """The value for sbatch. The operator ends the job `rounding` seconds before Slurm would."""
        seconds = self.seconds and min(self.seconds + rounding, _MAX_SECONDS)
        return f"{'R' * self.reservation}B:{_WINCH}@{seconds}"


def read(values: Iterable[str]) -> WarningSignal | None:
    """As in sbatch, the last --signal counts, with the flags of them all. None if there is none that can be read."""
    matches = [match for value in values if (match := _VALUE.fullmatch(value))]
    if not matches:
        return None
    flags = "".join(match[1] for match in matches).upper()
    _, digits, name, lead = matches[-1].groups()
    number = int(digits or signal.Signals.__members__.get(f"SIG{name.upper()}", 0))
    seconds = _DEFAULT_SECONDS if lead is None else int(lead or 0)
    if not 0 < number <= _MAX_SIGNAL or seconds > _MAX_SECONDS:
        return None
    return WarningSignal(number, seconds, "B" in flags, "R" in flags)
