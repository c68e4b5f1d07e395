"""Which cluster, user and namespace the kubeconfig files come to. `lab.outcome` checks each against kubectl."""

import json
import os
import pickle

import pytest
import yaml

from access.certificates import AUTHORITY, encoded, issue
from access.lab import Seen, config
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClusterError


@pytest.fixture
def use(lab, monkeypatch):
    """Writes the files, and lists them in KUBECONFIG. A file of None is missing."""

    def use(*files):
        paths = [lab.folder / f"{index}/config" for index in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            if content is not None:
                lab.write(path, content)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    return use


@pytest.fixture
def staging(lab):
    return config(lab.server("staging").entry(), {"token": "s"}, "staging", namespace="trials")


@pytest.fixture
def prod(lab):
    return config(lab.server("prod").entry(), {"token": "p"}, "prod", namespace="live")


STAGING, PROD = Seen("staging", "trials", "Bearer s"), Seen("prod", "live", "Bearer p")


def test_the_first_file_that_has_a_current_context_gives_both_server_and_namespace(lab, use, staging, prod):
    use(staging, prod)
    assert lab.outcome() == STAGING
    use(prod, staging)
    assert lab.outcome() == PROD
    use(staging | {"current-context": ""}, prod)
    assert lab.outcome() == PROD


def test_a_flag_beats_the_variable_which_beats_the_home_folder(lab, use, staging, prod):
    lab.configure()
    assert lab.outcome() == Seen()
    use(staging, prod)
    assert lab.outcome(context="prod") == PROD
    assert lab.outcome(lab.write("own", prod)) == PROD
    assert lab.outcome(lab.write("own", prod), "staging") is None


def test_the_first_entry_of_a_name_wins_whole(lab, use):
    first = config(lab.main.entry())
    second = config(lab.server("other").entry(tls_server_name="wrong"), {"as": "root"}, namespace="other")
    use(first, second)
    assert lab.outcome() == Seen()


def test_a_context_may_join_entries_of_several_files(lab, use, staging, prod):
    mixed = {"contexts": [{"name": "mixed", "context": {"cluster": "prod", "user": "staging"}}]}
    use({"current-context": "mixed"}, staging, prod, mixed)
    assert lab.outcome() == Seen("prod", "default", "Bearer s")


def test_missing_and_empty_files_are_passed_over(lab, use, prod, monkeypatch):
    use(None, "", "# nothing yet\n", "clusters: null\nusers: null\ncontexts: null\ncurrent-context: ''\n", prod)
    monkeypatch.setenv("KUBECONFIG", f":{os.environ['KUBECONFIG']}::")
    assert lab.outcome() == PROD


def test_a_relative_path_starts_at_the_file_that_has_it(lab, use):
    cluster = {"server": lab.main.url, "certificate-authority": "ca.pem"}
    whole = config(cluster, {"tokenFile": "token", "client-certificate": "../me.pem", "client-key": "keys/me"})
    use(whole | {"users": []}, whole)
    me = issue("me", AUTHORITY)
    for name, text in {"0/ca.pem": AUTHORITY.pem, "1/token": "kept\n", "me.pem": me.pem, "1/keys/me": me.key}.items():
        lab.write(name, text)
    assert lab.outcome() == Seen(authorization="Bearer kept", certificate="me")


@pytest.mark.parametrize(
    "written",
    [
        lambda document: json.dumps(document, indent="\t").encode(),
        lambda document: yaml.safe_dump(document).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda document: yaml.safe_dump(document).encode("utf-16"),
        lambda document: yaml.safe_dump_all([document, {"current-context": "other"}]).encode(),
        lambda document: yaml.safe_dump(document).replace("main", "2024-01-01").encode(),
    ],
    ids=["json", "notepad", "powershell", "two documents", "a date for a name"],
)
def test_a_file_is_read_however_it_was_saved(lab, written):
    wrapped = "\n".join(map("".join, zip(*[iter(encoded(AUTHORITY.pem))] * 4, strict=True)))
    lab.configure().write_bytes(written(config(lab.main.entry(certificate_authority_data=wrapped, novel=1))))
    assert lab.outcome() == Seen()


def test_a_kubeconfig_may_be_a_pipe(lab, prod):
    reading, writing = os.pipe()
    os.write(writing, json.dumps(prod).encode())
    os.close(writing)
    assert lab.ours(f"/dev/fd/{reading}") == PROD
    os.close(reading)


def test_the_servers_path_comes_before_each_request(lab):
    lab.write(".kube/config", config(lab.main.entry() | {"server": f"{lab.main.url}/k8s/clusters/c-1/"}))
    assert Connection().run(lambda api: api.get("/version"))["path"] == "/k8s/clusters/c-1/version"


@pytest.mark.parametrize("pin", [lambda given: given, lambda given: pickle.loads(pickle.dumps(given.pinned()))])
def test_a_connection_stays_with_the_cluster_that_gave_its_namespace(lab, use, staging, prod, pin):
    use(staging, prod)
    connection = pin(Connection())
    assert connection.namespace == "trials"

    use(staging | {"current-context": "prod"}, prod)
    connection.run(lambda api: api.get("/version"))

    assert lab.seen[-1].server == "staging"


def test_a_connection_made_with_no_context_takes_none_later(lab, use, staging):
    use(staging | {"current-context": ""})
    connection = Connection().pinned()
    with pytest.raises(ClusterError, match="there is no current-context"):
        connection.run(lambda api: api.get("/version"))

    use(staging)
    with pytest.raises(ClusterError, match="make a new one"):
        connection.run(lambda api: api.get("/version"))

    assert lab.seen == []


def changed(kind, **fields):
    return lambda document: document[f"{kind}s"][0][kind].update({k.replace("_", "-"): v for k, v in fields.items()})


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda document: document.update({"current-context": "gone"}),
            "no context is named 'gone'; choose from 'main'",
        ),
        (lambda document: document.update(kind="Pod"), "it is not a kubeconfig"),
        (lambda document: document.update(clusters={"main": {}}), "clusters must be a list"),
        (lambda document: document["users"].append({"name": "main"}), "two users are named 'main'"),
        (lambda document: document["users"].append({"name": 7}), "users[1].name must be text; put it in quotes"),
        (changed("context", namespace=2024), "context 'main': namespace must be text; put it in quotes"),
        (changed("cluster", server="ftp://127.0.0.1"), "cluster 'main': server must be a URL"),
        (changed("cluster", proxy_url="127.0.0.1:1"), "proxy-url must be a URL that starts with http://"),
        (changed("cluster", insecure_skip_tls_verify="maybe"), "insecure-skip-tls-verify must be true or false"),
        (changed("cluster", certificate_authority_data="-----BEGIN"), "certificate-authority-data is not base64"),
        (changed("cluster", certificate_authority_data=encoded("x")), "certificate-authority holds no certificate"),
        (changed("cluster", certificate_authority_data=None, certificate_authority="ca"), "ca: No such file"),
        (changed("user", token="secret\nmore"), "user 'main': token must be one line"),
        (changed("user", token=None, tokenFile="gone"), "tokenFile cannot be read"),
        (changed("user", as_groups=["admins"]), "need a user to act as; add `as`"),
        (changed("user", as_groups="admins"), "as-groups must be a list"),
        (changed("user", client_certificate_data=encoded(AUTHORITY.pem)), "add client-key or client-key-data"),
        (
            changed("user", client_certificate_data=encoded(AUTHORITY.pem), client_key_data=encoded(issue("x").key)),
            "certificate and key must be a pair",
        ),
        (changed("user", token=None, exec={"command": "x"}), "exec.apiVersion is missing"),
        (changed("user", token=None, auth_provider={"name": "azure"}), "auth-provider 'azure' is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_kubectl_refuses_is_refused_by_name(lab, spoil, words):
    spoil(document := config(lab.main.entry()))
    lab.write(".kube/config", document)
    assert lab.outcome() is None
    assert words in lab.error()
    assert "secret" not in lab.error()


def test_one_broken_file_stops_all_and_is_named_without_its_secrets(lab, use, prod):
    use("users:\n- user: {token: secret\n", prod)
    assert lab.outcome() is None
    assert f"({lab.folder}/0/config: line 3 is not YAML: " in lab.error()
    assert "secret" not in lab.error()


def test_a_mistake_in_an_entry_that_is_not_used_stops_nothing(lab, use, staging, prod):
    changed("cluster", server="", certificate_authority="gone")(prod)
    use(staging, prod)
    assert lab.outcome() == STAGING


def test_with_no_current_context_the_error_lists_the_contexts(lab, use, staging, prod):
    use(staging | {"current-context": ""}, prod | {"current-context": ""})
    assert lab.error() == "no cluster is configured (there is no current-context); choose from 'staging', 'prod'"


@pytest.fixture
def pod(lab, monkeypatch):
    for name, text in {"token": "mounted", "ca.crt": AUTHORITY.pem, "namespace": "own"}.items():
        lab.write(f"account/{name}", text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", lab.server("inside").url.rpartition(":")[2])


def test_a_pod_uses_its_account_unless_a_kubeconfig_names_a_cluster(lab, pod, use, monkeypatch):
    assert lab.ours() == Seen("inside", "own", "Bearer mounted")
    use(None)
    assert lab.ours() == Seen("inside", "own", "Bearer mounted")
    use({"current-context": "c", "contexts": [{"name": "c", "context": {"namespace": "set"}}]})
    assert lab.ours() == Seen("inside", "set", "Bearer mounted")
    use(config(lab.main.entry()))
    assert lab.ours() == Seen(namespace="own")
    monkeypatch.setenv("POD_NAMESPACE", "told")
    assert lab.ours() == Seen(namespace="told")


def test_a_pod_does_not_take_its_own_cluster_for_one_that_is_misspelt(lab, pod, use):
    assert "no such file" in lab.error("misspelt")
    assert "no context is named 'misspelt'" in lab.error(context="misspelt")
    use(config(lab.main.entry()) | {"clusters": []})
    assert "no cluster is named 'main'" in lab.error()
