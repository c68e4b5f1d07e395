"""Which rank a loss is laid on, what follows from that, and how it reads."""

import textwrap
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from core.story import Story, rule
from dispatch_operator.core.port import BackendError, End


def raised(error):
    frames = '  File "train.py", line 20, in <module>\n    main()\n  File "train.py", line 9, in main\n    step()\n'
    return f"step 1\nTraceback (most recent call last):\n{frames}{error}\n"


ECC = raised("RuntimeError: CUDA error: uncorrectable ECC error encountered")
MODULE = raised("ModuleNotFoundError: No module named 'flash_attn'")
TYPO = raised("KeyError: 'lr'")
VICTIM = raised("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242")
FABRIC = "node:7:9 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4791> with status=12 opcode=0\n"
RETRY = rule("non-zero-exit hung", "resubmit", budget=1, avoidNodes=True)


def stack(file, function):
    frames = f'  File "{file}", line 3 in {function}\n  File "train.py", line 9 in <module>\n'
    return f"Current thread 0x00007f0000000001 (most recent call first):\n{frames}"


WAITS = stack("/lib/site-packages/torch/distributed/distributed_c10d.py", "all_reduce")
LOADS = stack("train.py", "load_batch")


class Training(Story):
    def entry(self, rank):
        return self.scheduler.entries[self.ranks(0)[rank].uid]

    def prints(self, rank, text):
        entry = self.entry(rank)
        entry.output, entry.written_at = entry.output + text, self.now
        entry.line_times = [*entry.line_times, *[self.now] * text.count("\n")]
        self.scheduler.change(entry.state.uid, active_at=self.now)
        return self

    def exit_unseen(self, *outputs):
        """The ranks print these and exit, a second apart, before the operator looks."""
        for rank, output in enumerate(outputs):
            self.prints(rank, output).scheduler.finish(self.ranks()[rank].uid, "non-zero-exit", 10 + rank)
            self.now += timedelta(seconds=1)
        return self.look()

    @property
    def lost(self):
        return self.record.executions[0]

    @property
    def avoided(self):
        return self.record.submissions[1].avoid_nodes


@pytest.mark.parametrize(
    ("outputs", "rank", "reason"),
    [
        ((VICTIM, ECC), 1, "gpu-fault"),
        ((ECC, VICTIM), 0, "gpu-fault"),
        ((VICTIM, VICTIM, TYPO), 2, None),
        ((TYPO, ECC), 1, "gpu-fault"),
        ((VICTIM, "step 1\n"), 1, None),
        (("", ""), 0, None),
        ((VICTIM, FABRIC), 1, "network"),
        ((FABRIC, TYPO), 1, None),
        ((VICTIM, ECC, ECC), 1, "gpu-fault"),
        ((FABRIC, FABRIC), None, "network"),
        ((VICTIM, VICTIM), None, "peer-lost"),
        ((MODULE, MODULE), None, "missing-module"),
        ((raised("ValueError: on rank 0"), raised("ValueError: on rank 1")), None, None),
    ],
)
def test_the_rank_whose_error_is_its_own_is_blamed_and_only_its_node_is_avoided(outputs, rank, reason):
    story = Training(RETRY, nodes=len(outputs)).start().exit_unseen(*outputs)
    assert (story.lost.rank, story.lost.reason, story.lost.exit_code) == (rank, reason, 10)
    assert story.avoided == ([] if rank is None else [f"node-{rank}"])
    assert ("No rank is singled out" in story.lost.detail) == (rank is None)


def test_a_rank_that_had_died_well_before_an_unknown_error_is_not_its_victim(times):
    story = times(Training(nodes=2)).start()
    story.scheduler.finish(story.ranks()[0].uid, "non-zero-exit", 139)
    story.pause_operator("10s").prints(1, raised("ConnectionResetError: reset")).end("non-zero-exit", 1, rank=1)
    assert (story.lost.rank, story.lost.exit_code) == (0, 139)


def test_a_culprit_that_has_not_exited_yet_is_blamed():
    story = Training(nodes=2).start().prints(1, TYPO).prints(0, VICTIM).end("non-zero-exit", 1)
    assert (story.lost.cause, story.lost.rank) == ("non-zero-exit", 1)


@pytest.mark.parametrize(("first", "rank"), [(VICTIM, 1), (TYPO, 0)])
def test_an_error_that_a_running_rank_only_logged_counts_if_its_peers_then_lost_it(first, rank):
    story = Training(nodes=2).start().prints(1, "CUDA error: uncorrectable ECC error encountered\n").prints(0, first)
    assert story.end("non-zero-exit", 1).wait("5s").lost.rank == rank


def test_after_a_victims_exit_the_culprit_gets_five_seconds_to_show_its_error():
    story = Training(nodes=3).start().prints(0, VICTIM).end("non-zero-exit", 1).wait("4s")
    assert not any(rank.stopping for rank in story.ranks())
    story.prints(2, ECC).end("non-zero-exit", 2, rank=2).wait("1s")
    assert (story.lost.rank, story.lost.reason, story.lost.exit_code) == (2, "gpu-fault", 1)


@pytest.mark.parametrize(("first", "rank"), [(TYPO, 0), ("", 0), (VICTIM, None)])
def test_an_error_in_answer_to_our_stop_is_no_evidence(first, rank):
    story = Training(nodes=2).start().change(rank=1, grace_period=timedelta(seconds=30))
    story.scheduler.grace = "30s"
    story.prints(0, first).end("non-zero-exit", 1).wait("8s").prints(1, raised("OSError: cannot save"))
    assert story.end("unknown", 1, rank=1).lost.cause == "non-zero-exit"
    assert story.lost.rank == rank


def test_a_diagnosis_outlasts_a_log_that_can_be_read_no_more():
    story = Training(nodes=2).start()
    story.scheduler.grace = "30s"
    story.prints(1, ECC).prints(0, VICTIM).end("non-zero-exit", 1)
    story.entry(1).output = ""
    assert (story.end("unknown", rank=1).lost.rank, story.lost.reason) == (1, "gpu-fault")


def test_logs_that_cannot_be_read_do_not_hold_up_the_recovery():
    async def refuse(*_):
        raise BackendError("no route to host")

    story = Training(RETRY, nodes=2).start()
    story.scheduler.tails = story.scheduler.output = refuse
    assert (story.exit_unseen(VICTIM, ECC).causes, story.lost.rank) == (["non-zero-exit", None], 0)


def test_the_ranks_of_an_array_are_not_each_others_victims():
    assert Training(nodes=2, array=True).start().exit_unseen(TYPO, ECC).lost.rank == 0


def test_a_run_that_the_scheduler_repeated_by_itself_is_judged_by_its_own_output():
    story = Training(rule("non-zero-exit", "requeue", budget=1), backend={"offer": [0]}).start()
    tails = story.scheduler.tails
    story.scheduler.tails = lambda job, target, run, size: tails(job, target, len(target.reruns), size)
    story.prints(0, ECC).change(reruns=(End("non-zero-exit", story.now, exit_code=1),))
    assert [execution.reason for execution in story.record.executions] == ["gpu-fault", None]


MARK = "condition KernelDeadlock is True"


@pytest.mark.parametrize(
    ("outputs", "marked", "rank", "reason"),
    [
        ((VICTIM, "step 1\n"), [1], 1, "node-unhealthy"),
        ((VICTIM, VICTIM), [1], 1, "node-unhealthy"),
        ((VICTIM, VICTIM), [0, 1], None, "peer-lost"),
        ((TYPO, VICTIM), [1], 0, None),
        ((VICTIM, ECC), [1], 1, "gpu-fault"),
        ((MODULE, MODULE), [1], None, "missing-module"),
        ((TYPO, TYPO), [1], None, None),
    ],
)
def test_a_marked_node_is_the_reason_unless_the_output_says_otherwise(outputs, marked, rank, reason):
    story = Training(nodes=2).start()
    for one in marked:
        story.change(rank=one, unhealthy=((f"node-{one}", MARK),))
    assert (story.exit_unseen(*outputs).lost.rank, story.lost.reason) == (rank, reason)
    assert (MARK in story.record.message) == (reason == "node-unhealthy")


@pytest.mark.parametrize(("cause", "reason"), [("preempted", "node-unhealthy"), ("out-of-memory", None)])
def test_a_marked_node_explains_only_what_a_node_can_cause(cause, reason):
    assert Training().start().change(unhealthy=(("node-0", MARK),)).end(cause).lost.reason == reason


def hangs(*seconds, stacks=()):
    """Each rank prints at these seconds, and then hangs."""
    story = Training(RETRY, nodes=len(seconds), hangTimeout="1m").start()
    for rank, dump in enumerate(stacks):
        story.entry(rank).last_words = dump
    for second in range(200):
        for rank in (rank for rank, times in enumerate(seconds) if second in times):
            story.prints(rank, f"second {second}\n")
        story.wait("1s")
    assert story.lost.cause == "hung"
    return story


@pytest.mark.parametrize(
    ("seconds", "stacks", "rank", "suspects"),
    [
        ([range(20), range(10)], (), 1, [1, 0]),
        ([range(10), range(10)], (), None, [0, 1]),
        ([range(20), ()], (), None, []),
        ([range(20), ()], (WAITS, LOADS), None, []),
        ([range(20), range(10), ()], (), 1, [1, 0]),
        ([range(50), range(4)], (), None, [1, 0]),
        ([range(0, 50, 10), range(0, 40, 10)], (), None, [1, 0]),
        ([range(10), range(11)], (WAITS, LOADS), 1, [0, 1]),
        ([range(10), range(10)], (VICTIM, LOADS), 1, [0, 1]),
        ([range(10), range(10)], ("", LOADS), None, [0, 1]),
        ([range(20), range(10)], (WAITS, WAITS), None, [1, 0]),
        ([range(10), range(10)], (LOADS, LOADS), None, [0, 1]),
        ([range(10)] * 11, (*[WAITS] * 10, LOADS), 10, [*range(8)]),
        ([range(10)], (LOADS,), 0, []),
    ],
)
def test_a_hang_is_laid_on_the_rank_that_broke_off_or_on_nobody(seconds, stacks, rank, suspects):
    story = hangs(*seconds, stacks=stacks)
    assert (story.lost.rank, [suspect.rank for suspect in story.lost.suspects]) == (rank, suspects)
    assert story.avoided == ([] if rank is None else [f"node-{rank}"])
    for suspect in story.lost.suspects:
        assert suspect.last_output_at == story.lost.started_at + timedelta(seconds=seconds[suspect.rank][-1])


@pytest.mark.parametrize("action", [(), (rule("non-zero-exit", "hold", holdFor="1h"),)], ids=["failed", "held"])
def test_the_message_starts_with_the_error_and_the_notice_ends_with_what_to_do(action):
    sent = []
    story = Training(*action, nodes=2).start()
    story.send = lambda job, notice: sent.append(notice.message)
    record = story.exit_unseen(VICTIM, ECC).record

    error = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert record.message.startswith(f"Rank 1 failed with gpu-fault: {error}. ")
    assert record.reason == "gpu-fault"
    assert str(story.status).count("line 9, in main") == 1
    detail = (record.hold or record.escalations[0]).detail
    assert [line.partition(": ")[2].split(" -n ")[0] for line in detail.splitlines()[1:]] == [
        story.lost.hint,
        "kubectl dispatch logs train",
        *([] if action else ["kubectl dispatch rerun train"]),
        "kubectl patch dj train",
    ]
    assert error not in detail
    assert story.lost.evidence in sent[0]


def test_the_reason_goes_once_the_job_runs_again():
    record = Training(RETRY).start().exit_unseen(ECC).record
    assert (record.reason, record.executions[0].reason) == (None, "gpu-fault")
    assert "ECC" not in record.message


def test_a_wait_for_an_image_is_announced_and_a_wait_for_room_is_not():
    story = Story().change(waiting="0/3 nodes are available: 3 Insufficient cpu")
    assert not story.events
    story.change(placed_at=story.now, waiting="container main: ErrImagePull")
    assert ["ErrImagePull" in event.message for event in story.events.values()] == [True]


CAUGHT = raised("ModuleNotFoundError: No module named 'apex'") + "falling back\n"
LOGGED = "CUDA out of memory. Tried to allocate 2.00 GiB\nretrying with a batch of 8\n"


@pytest.fixture(params=["with", "without"])
def times(request):
    """Slurm cannot say when each line was written."""

    def apply(story):
        tails = story.scheduler.tails

        async def untimed(*arguments):
            return [replace(tail, line_times=()) for tail in await tails(*arguments)]

        story.scheduler.tails = untimed if request.param == "without" else tails
        return story

    return apply


@pytest.mark.parametrize(
    ("earlier", "rank", "reason"),
    [(CAUGHT, 0, "network"), (LOGGED, 0, "network"), (textwrap.indent(ECC, "[rank1]: "), 1, "gpu-fault")],
    ids=["caught", "logged", "fatal"],
)
def test_what_a_quiet_rank_printed_hours_ago_counts_only_if_it_was_fatal(times, earlier, rank, reason):
    story = times(Training(nodes=2)).start().prints(1, earlier).wait("3h").prints(0, FABRIC).end("non-zero-exit", 1)
    assert (story.lost.rank, story.lost.reason) == (rank, reason)


def test_what_a_quiet_rank_survived_does_not_explain_a_hang(times):
    story = times(Training(nodes=2, hangTimeout="1h")).start().prints(1, CAUGHT)
    story.entry(0).last_words, story.entry(1).last_words = LOADS, WAITS
    story.wait("30m").prints(0, "step 1\n").wait("2h")
    assert (story.lost.cause, story.lost.rank, story.lost.reason) == ("hung", 0, None)


@pytest.mark.parametrize(
    ("after", "code", "reason"), [("1s", 1, "gpu-out-of-memory"), ("3h", 1, None), ("1s", 137, None)]
)
def test_a_logged_line_is_the_reason_only_of_an_exit_that_it_led_to(times, after, code, reason):
    assert times(Training()).start().prints(0, LOGGED).wait(after).end("non-zero-exit", code).lost.reason == reason


@pytest.mark.parametrize("array", [False, True])
def test_a_rank_that_has_succeeded_is_no_suspect(array):
    story = Training(nodes=2, hangTimeout="1m", array=array).start()
    for second in range(20):
        story.prints(0, "step\n").wait("1s")
        if second < 10:
            story.prints(1, "step\n")
    assert (story.end("none", 0, rank=1).wait("2m").lost.rank, story.lost.suspects) == (0, [])


def test_a_failed_second_read_does_not_make_a_culprit():
    story = Training(nodes=3).start()
    story.scheduler.grace, tails = "30s", story.scheduler.tails
    story.exit_unseen(FABRIC, FABRIC)

    async def all_but_one(job, target, *more):
        return [] if target.rank == 1 else await tails(job, target, *more)

    story.scheduler.tails = all_but_one
    assert (story.end("unknown", rank=2).lost.rank, story.lost.reason) == (None, "network")


def test_a_launchers_footer_is_never_the_evidence():
    log = Path(__file__).parents[1] / "diagnosis/logs/worker-exits.0.txt"
    story = Training().start().exit_unseen(log.read_text())
    assert ("loss is NaN" in story.lost.detail, "====" in str(story.status)) == (True, False)


def test_a_hint_is_one_printable_line():
    signature = {"reason": "diverged", "contains": "NaN", "hint": "a\x1b[2J\nb"}
    assert Training(signatures=[signature]).start().exit_unseen("NaN\n").lost.hint == "a b"


def test_the_end_of_a_very_long_last_line_is_shown():
    assert Training().start().exit_unseen("x" * 5000 + " the end").lost.detail.endswith("x the end")
