"""Kubelets that renew every ten seconds, each at its own moment, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from dispatch_operator.kube.outages import Outages
from dispatch_operator.kube.silence import Silence

START = datetime(2030, 1, 1, tzinfo=UTC)


class Fleet:
    """Node `n` renews in the seconds that end in the digit `n % 10`. A job runs on the nodes in `used`."""

    def __init__(self, size, after=25, used=(0,), long_dead=(), skew=0, interval=10):
        self.now, self.version, self.after, self.used, self.skew, self.interval = 0, 0, after, used, skew, interval
        self.silence = Silence(lambda: self.now, lambda: START + timedelta(seconds=self.now))
        self.dead, self.lost = set(long_dead), {}
        self.leases = {node: self._lease(node, -3600 if node in self.dead else 0) for node in range(size)}
        self.list()

    def list(self):
        self.silence.listed(self.leases.values(), self.version)

    def run(self, seconds, *, writes=True, answers=True, watch=True):
        for _ in range(seconds):
            self.now += 1
            self.version += writes and self.now % 10 == 5
            for node in range(self.now % self.interval, len(self.leases), self.interval) if writes else ():
                if node not in self.dead:
                    self.leases[node] = self._lease(node, self.now)
                    if watch:
                        self.silence.changed(self.leases[node])
            if answers:
                self.silence.answered(self.version)
            for node in self.used:
                self.silence.look_for_many(str(node))
                if self.silence.silent_since(str(node), self.after):
                    self.lost.setdefault(node, self.now)
        return self

    def cut(self, *nodes):
        self.dead |= set(nodes)
        return self

    def heal(self, *nodes):
        self.dead -= set(nodes)
        return self

    def _lease(self, node, at):
        self.version += 1
        renewed = (START + timedelta(seconds=at + self.skew)).isoformat()
        spec = {"renewTime": renewed, "leaseDurationSeconds": 4 * self.interval}
        return {"metadata": {"name": str(node), "resourceVersion": str(self.version)}, "spec": spec}


@pytest.mark.parametrize("size", [1, 2, 3, 5000])
@pytest.mark.parametrize("skew", [-86400, 0, 86400])
def test_one_node_is_lost_that_long_after_its_last_renewal_whatever_its_clock_says(size, skew):
    fleet = Fleet(size, skew=skew).run(33).cut(0).run(30)

    assert fleet.lost == {0: 55}
    assert fleet.silence.silent_since("0", 25) == START + timedelta(seconds=30)


@pytest.mark.parametrize("after", [20, 25, 60])
@pytest.mark.parametrize("second", range(30, 40))
def test_the_first_of_many_is_not_lost_before_the_others_are_overdue(after, second):
    assert Fleet(10, after, used=range(10)).run(second).cut(0, 9).run(90).lost == {}


@pytest.mark.parametrize(("size", "cut", "many"), [(2, 2, True), (20, 2, True), (5000, 499, False), (5000, 500, True)])
def test_many_is_two_nodes_or_more_and_a_tenth_of_the_cluster(size, cut, many):
    assert bool(Fleet(size).run(30).cut(*range(cut)).run(40).lost) is not many


def test_the_last_of_many_to_come_back_is_not_lost_but_is_when_it_later_dies_alone():
    fleet = Fleet(4, after=40).run(30).cut(0, 1, 2).run(30).heal(1, 2).run(60)
    assert fleet.lost == {}

    assert fleet.heal(0).run(10).cut(0).run(40).lost == {0: 170}


def test_nodes_that_die_one_after_another_are_each_lost():
    fleet = Fleet(4, used=range(3)).run(30).cut(0).run(30).cut(1).run(30).cut(2).run(30)

    assert fleet.lost == {0: 55, 1: 76, 2: 107}


def test_nodes_that_were_dead_long_before_we_listened_are_not_among_the_many():
    assert Fleet(4, long_dead=(1, 2)).cut(0).run(30).lost == {0: 25}


def test_many_that_fell_silent_before_we_listened_are_still_many():
    assert Fleet(4, long_dead=(0, 1)).run(90).lost == {}


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("fault", [{"writes": False}, {"writes": False, "answers": False}], ids=str)
def test_an_outage_loses_no_node_though_its_kubelet_is_slow_to_come_back(size, fault):
    fleet = Fleet(size, after=20).run(39).run(120, **fault).cut(0).run(25).heal(0).run(60)

    assert fleet.lost == {}


def test_a_node_that_died_in_an_outage_is_lost_after_it_and_keeps_its_last_sign_of_life():
    fleet = Fleet(2).run(30).cut(0).run(120, writes=False, answers=False)
    fleet.silence.interrupt()
    fleet.list()

    assert fleet.run(60).lost == {0: 150 + 10 + 25}
    assert fleet.silence.silent_since("0", 25) == START + timedelta(seconds=30)


def test_time_in_which_our_own_process_stood_still_does_not_count():
    fleet = Fleet(2).run(30).cut(0).run(10)
    fleet.now += 20

    assert fleet.silence.silent_since("0", 25) is None
    assert fleet.run(60).lost == {0: 61 + 10 + 25}


def test_a_stalled_watch_loses_no_node_and_a_read_shows_it_up():
    fleet = Fleet(2).run(30).run(60, watch=False)

    assert fleet.lost == {}
    assert not fleet.silence.has_seen(fleet.leases[0])


def test_a_node_with_no_lease_is_never_silent():
    assert Fleet(2, used=[7]).run(90).lost == {}


def test_a_kubelet_that_renews_seldom_may_miss_one_turn():
    fleet = Fleet(2, interval=30).run(120)
    assert fleet.lost == {}

    assert fleet.cut(0).run(90).lost == {0: 181}


def test_a_node_is_back_once_it_is_heard_and_not_because_we_listed_again():
    fleet = Fleet(2).run(30).cut(0).run(30)
    fleet.list()
    assert not fleet.silence.is_back("0")

    assert fleet.heal(0).run(10).silence.is_back("0")


def test_a_write_that_does_not_renew_the_lease_is_no_sign_of_life():
    fleet = Fleet(3).run(33).cut(0).run(10)
    fleet.leases[0] = labelled = fleet._lease(0, 30)

    fleet.silence.changed(labelled)

    assert fleet.silence.has_seen(labelled)
    assert not fleet.silence.is_back("0")
    assert fleet.run(30).lost == {0: 55}


def test_an_outage_has_ended_no_earlier_than_the_first_answer_after_it():
    now = [0]
    outages = Outages(lambda: now[0])
    for now[0] in (0, 10, 30):
        outages.answered()
    assert outages.last_ended_at is None

    now[0], before = 150, datetime.now(UTC)
    assert outages.last_ended_at >= before
    outages.answered()
    assert outages.last_ended_at == outages.last_ended_at >= before
