"""What the sandbox asks of a host with cgroup v2. `e2e/guest.sh` runs it on a real one."""

import pytest

from dispatch_sandbox.namespaces import cgroups


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The hierarchy as Debian 12 boots with it."""
    (tmp_path / "cgroup.controllers").write_text("cpuset cpu io memory hugetlb pids rdma misc\n")
    (tmp_path / "cgroup.subtree_control").write_text("memory pids\n")
    (tmp_path / "systemd").mkdir()
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "SYSTEMD", tmp_path / "systemd")
    return tmp_path


def test_systemd_is_asked_for_the_controllers_that_are_off(root):
    assert cgroups.unmet_requirement() is None
    assert "--property=Delegate=yes" in cgroups.prepare(cgroups.paths("node"))


@pytest.mark.parametrize("in_a_container", [False, True])
def test_without_systemd_the_user_is_told_how_to_turn_them_on(root, in_a_container):
    cgroups.SYSTEMD.rmdir()
    if in_a_container:
        (root / "cgroup.type").write_text("domain\n")

    advice = cgroups.unmet_requirement()

    assert f"echo +cpu +cpuset > {root}/cgroup.subtree_control" in advice
    assert ("move the processes" in advice) == in_a_container


def test_a_controller_that_the_kernel_lacks_is_named(root):
    (root / "cgroup.controllers").write_text("cpuset cpu io pids\n")

    assert cgroups.unmet_requirement().endswith("does not offer: memory")
