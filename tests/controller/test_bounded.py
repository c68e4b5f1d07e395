from dispatch_operator.bounded import BoundedDict


def test_past_its_limit_it_forgets_the_key_that_was_added_first():
    remembered = BoundedDict(2)

    for value, key in enumerate("abac"):
        remembered[key] = value

    assert remembered == {"b": 1, "c": 3}
