"""What a search keeps of a profile's advice once it has taken a newer profile."""

from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.trials.copy import Variant
from tfscope.tune.candidates import _advice_for
from tfscope.tune.laboratory import Profile
from tfscope.tune.proposals import Proposal
from tfscope.tune.versions import Version


def profiled(*rules, previous=None):
    advised = [Proposal(RULES[each], Change(name=each)) for each in rules]
    return Version(Variant(["python"]), profile=Profile(None, None, advised, {}, None), previous=previous)


def advised(version):
    return [each.rule.id for profile in _advice_for(version) for each in profile.advised]


def test_advice_on_the_models_ops_outlives_a_profile_that_no_longer_sees_them():
    original = profiled("unroll-recurrent", "on-batch")
    assert advised(profiled("graph-call", previous=original)) == ["graph-call", "unroll-recurrent"]


def test_advice_that_several_profiles_give_is_taken_once():
    second = profiled("unroll-recurrent", previous=profiled("unroll-recurrent"))
    assert advised(second) == advised(profiled(previous=second)) == ["unroll-recurrent"]
