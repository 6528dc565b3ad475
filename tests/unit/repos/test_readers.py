from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import sample_file
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos.readers import align_readers
from ansible_collections.gpugate.host.plugins.module_utils._system.acl import read_acl

USER = 2


def readers(folder):
    assert folder.stat().st_mode & 0o007 == 0
    return {uid for (tag, uid), bits in read_acl(folder).items() if tag == USER and bits}


def test_the_records_are_open_to_the_present_members_alone(machine):
    machine.converge(Repo("a", users=("alice",)), Repo("b", users=("bob",)))
    sample_file().parent.mkdir()
    align_readers(Changes(check_mode=False))
    assert readers(paths.STATE_DIR) == readers(sample_file().parent) == {1001, 1002}

    machine.converge(Repo("b", users=("bob",)))
    assert readers(paths.STATE_DIR) == {1002}
    machine.converge()
    assert readers(paths.STATE_DIR) == set()
