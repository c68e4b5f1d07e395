"""What the plugin tells of a real loss."""

import json

from harness.jobs import resubmit, sh


def test_a_loss_is_in_the_report_under_its_node_and_in_the_chart(own_space, operator):
    def dispatch(*arguments):
        return own_space.kube.kubectl("dispatch", *arguments, "-n", own_space.name).stdout

    operator.start()
    own_space.run(["true"], planOnly=True).reaches("Planned")
    job = own_space.run(sh("[ $DISPATCH_EPOCH = 2000000 ] || { sleep 3; exit 3; }"), rules=[resubmit("non-zero-exit")])
    status = job.reaches("Succeeded")

    found = json.loads(dispatch("report", "--since", "1d", "-o", "json"))

    stored = {key: value for key, value in status["usage"].items() if key != "until"}
    assert found["total"] == {"jobs": 1, "losses": 1} | stored
    (node,) = found["nodes"]
    assert (node["name"], node["other"], node["faults"]) == (status["executions"][0]["node"], 1, 0)
    assert node["lostSeconds"] == stored["lostSeconds"] >= 2
    assert node["name"] in dispatch("report", "-o", "html")
    assert any(line.startswith("  lost ") and "x" in line for line in dispatch("status", job.name).splitlines())
