import pytest

from lastword.runtime.auth.users import meets


@pytest.mark.parametrize(
    ("rule", "claims", "is_met"),
    [
        ({"role": "staff"}, {"role": "staff"}, True),
        ({"role": "staff"}, {"role": ["buyer", "staff"]}, True),
        ({"role": ["admin", "staff"]}, {"role": "staff"}, True),
        ({"realm": {"roles": "staff"}}, {"realm": {"roles": ["staff"]}}, True),
        ({"scope": "refunds"}, {"scope": "openid refunds"}, True),
        ({"staff": True}, {"staff": True}, True),
        ({"role": "staff"}, {}, False),
        ({"role": "staff"}, {"role": "not staff"}, False),
        ({"role": "staff"}, {"role": "Staff"}, False),
        ({"role": "staff"}, {"role": {"staff": False}}, False),
        ({"role": "staff", "shop": 7}, {"role": "staff", "shop": 8}, False),
        ({"realm": {"roles": "staff"}}, {"realm": "staff"}, False),
        ({"staff": True}, {"staff": 1}, False),
        ({"staff": True}, {"staff": "false"}, False),
    ],
)
def test_a_rule(rule, claims, is_met):
    assert meets(claims, rule) is is_met
