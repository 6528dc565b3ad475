"""The maps are read as the kernel reads them: as lines, none of which may overlap another on either side."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._system.ids import MOST_REPOS, ids_of, inside_id, spare_root

NUMBERS = st.integers(0, MOST_REPOS - 1)
PEOPLE = st.integers(1, 1010) | st.integers(1, 2_000_000_000)
REPOS = st.builds(ids_of, NUMBERS, st.lists(PEOPLE, max_size=8), st.booleans())
seeded = settings(derandomize=True, max_examples=60, deadline=None)


def outside(spans, inside):
    return next((s.outside + inside - s.inside for s in spans if 0 <= inside - s.inside < s.length), None)


def on_disk(spans, host_id):
    return outside([span._replace(inside=span.outside, outside=span.inside) for span in spans], host_id)


def assert_the_kernel_takes(spans):
    for side in (0, 1):
        ends = sorted((span[side], span[side] + span.length) for span in spans)
        assert all(before[1] <= after[0] for before, after in zip(ends, ends[1:]))
        assert ends[-1][1] < 2**32 - 1
    assert len("".join("{} {} {}\n".format(*span) for span in spans)) < 4096


@seeded
@given(REPOS, PEOPLE | st.just(0))
def test_every_id_has_one_on_the_host_and_none_is_root(ids, inside):
    for spans, translate in zip(ids.id_map(), (ids.uid, ids.gid)):
        assert_the_kernel_takes(spans)
        assert 0 < outside(spans, inside) == translate(inside) < 2**31
        assert inside_id(translate(inside)) == inside
        assert on_disk(spans, 0) is None


def test_an_account_is_itself_only_where_a_file_server_must_know_it():
    local, shared = ids_of(3, [1001, 998], False), ids_of(3, [1001, 998], True)
    uids = (0, 998, 999, 1000, 1001, 1002, 65534, 1234567890)
    assert [uid for uid in uids if local.uid(uid) == uid] == [1234567890]
    assert [uid for uid in uids if shared.uid(uid) == uid] == [998, 1001, 1002, 1234567890]
    assert ids_of(4, [], False).uid(0) > local.uid(65535)


@seeded
@given(REPOS, PEOPLE, st.sets(PEOPLE, min_size=1, max_size=51), st.integers(0, 1010) | st.just(65534))
def test_in_a_home_a_container_can_give_a_file_no_account_or_group_but_the_members(ids, owner, groups, inside):
    uids, gids = ids.home_map(owner, groups)
    for spans, translate, own in ((uids, ids.uid, {owner}), (gids, ids.gid, groups)):
        assert_the_kernel_takes(spans)
        assert all(on_disk(spans, translate(each)) == each for each in own)
        assert inside in own or on_disk(spans, translate(inside)) == spare_root(owner) + inside >= 2**31
    assert spare_root(owner) + 65535 < spare_root(owner + 1) or spare_root(owner + 1) == 2**31
