from dispatch_operator.kube.cache import Cache, Watch
from dispatch_operator.kube.resources import PODS


def pod(version, uid="a", node="n1"):
    return {"metadata": {"namespace": "ns", "name": "p", "uid": uid, "resourceVersion": str(version)}, "node": node}


def cache_of(*pods):
    cache = Cache(Watch(PODS, indexes={"node": lambda document: [document["node"]]}))
    for document in pods:
        cache.put(document)
    return cache


def test_a_late_event_does_not_undo_a_newer_reply():
    assert cache_of(pod(10), pod(9)).all() == [pod(10)]


def test_a_late_reply_does_not_bring_back_what_was_deleted():
    cache = cache_of()
    cache.drop(pod(10))

    cache.put(pod(9))

    assert cache.all() == []


def test_a_late_deletion_does_not_remove_a_namesake():
    cache = cache_of(pod(11, uid="b"))

    cache.drop(pod(10))

    assert cache.all() == [pod(11, uid="b")]


def test_not_found_says_nothing_of_what_arrived_while_it_was_asked():
    cache = cache_of(pod(10))
    asked_with = cache.get("ns", "p")
    cache.put(pod(12, uid="b"))

    cache.note("ns", "p", None, asked_with)

    assert cache.all() == [pod(12, uid="b")]


def test_an_index_follows_changes():
    cache = cache_of(pod(1), pod(2, node="n2"))

    assert (cache.where("node", "n1"), cache.where("node", "n2")) == ([], [pod(2, node="n2")])
