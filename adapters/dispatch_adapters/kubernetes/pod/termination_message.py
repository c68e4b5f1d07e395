"""Reads main's termination message, which may be a report, a result, the checkpoint's mark or the end of its log."""

from dispatch_adapters.kubernetes.metadata import REPORTS
from dispatch_adapters.kubernetes.pod.causes import TERMINATIONS
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_adapters.kubernetes.pod.watches import moved_message
from dispatch_operator.core import results
from dispatch_operator.core.checkpoints import UNUSED_MARK
from dispatch_operator.core.progress import text_without_markers


def reports(pod: PodState) -> tuple[str, ...]:
    return (_text(pod),) if REPORTS in pod.annotations and pod.main_ended else ()


def output(pod: PodState) -> str:
    """The end of a failed main container's output, which the kubelet keeps in the pod's status."""
    message = text_without_markers(pod.main_exit.get("message", ""))
    return "" if REPORTS in pod.annotations or message.startswith(UNUSED_MARK) else message


def result(pod: PodState) -> str | None:
    if not pod.main_ended or REPORTS in pod.annotations:
        return None
    if (text := _text(pod)).startswith(UNUSED_MARK):
        text = text.partition("\n")[2]
    if not (text and pod.main_exit["exitCode"]):
        return text or None
    # After a failure it may be the program's last words, or the end of the log, which is short and ends a line.
    cut_short = text.startswith("{") and not pod.main_exit["message"].endswith("\n")
    too_large = len(text) > results.MAX_BYTES and text.endswith("}")
    return text if cut_short or too_large or results.is_valid(text) else None


def helper_called(pod: PodState) -> bool | None:
    """If main erases the mark and fails, the kubelet may put its log there."""
    ran = pod.main_ended and pod.started and _written_by_main(pod)
    if not ran or REPORTS in pod.annotations or moved_message(pod.main_spec):
        return None
    if (text := _text(pod)).startswith(UNUSED_MARK):
        return False
    if result(pod):  # It has overwritten the mark, if that was still there.
        return None
    return True if not text or pod.main_exit["exitCode"] else None


def _text(pod: PodState) -> str:
    return str(pod.main_exit.get("message", "")).strip() if _written_by_main(pod) else ""


def _written_by_main(pod: PodState) -> bool:
    """If main never ran, or its status was lost, the message comes from the container runtime or the kubelet."""
    return TERMINATIONS.get(pod.main_exit.get("reason", "")) in (None, "out-of-memory") and not pod.lost
