"""The rights of the operators under test, and the check that reports a missing one."""

from dispatch_operator.api.names import API_VERSION
from harness.account import Account
from harness.jobs import sh
from harness.waiting import until


def test_a_forbidden_request_is_reported_though_the_operator_goes_on_without(own_space, operator, forbidden):
    operator.account = Account(own_space.kube, own_space.name, watchNodeLeases=False)
    operator.start()

    own_space.run(sh("sleep 1"), nodeSilentAfter="30s").ends("none")

    operator.kill()
    (request,) = until(forbidden.take, "the audit log")
    assert "/namespaces/kube-node-lease/leases" in request


def test_the_operator_may_read_one_backend_as_it_does_when_its_cache_has_missed_a_change(own_space, operator):
    operator.start()
    account = f"--token={operator.account.token()}"

    done = own_space.kube.kubectl("get", account, "--raw", f"/apis/{API_VERSION}/dispatchbackends/none", check=False)

    assert "NotFound" in done.stderr
