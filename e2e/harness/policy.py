"""A real admission policy that denies some requests, for as long as a test needs it."""

from contextlib import contextmanager

from harness.jobs import unique
from harness.waiting import until

_ROOT = "/apis/admissionregistration.k8s.io/v1"
WORDS = "not on my cluster"


@contextmanager
def denying(kube, operation, resource, labels, probe):
    """`probe` makes a dry run of a request that is to be denied."""
    name = unique("deny")
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": labels}},
        "validations": [{"expression": "false", "message": WORDS, "reason": "Forbidden"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    kube.call("POST", f"{_ROOT}/validatingadmissionpolicies", {"metadata": {"name": name}, "spec": policy})
    kube.call("POST", f"{_ROOT}/validatingadmissionpolicybindings", {"metadata": {"name": name}, "spec": binding})
    try:
        until(lambda: WORDS in probe().text, "the policy to take effect")
        yield
    finally:
        kube.call("DELETE", f"{_ROOT}/validatingadmissionpolicybindings/{name}")
        kube.call("DELETE", f"{_ROOT}/validatingadmissionpolicies/{name}")
