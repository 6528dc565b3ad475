import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.fleet import Fleet, given_fleet
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (" gpu01.lab.example ", "gpu01.lab.example"),
        ("ssh://gpu_01:2222", "gpu_01:2222"),
        ("2001:DB8::1", "[2001:db8::1]"),
        ("[2001:db8::1]:22", "[2001:db8::1]:22"),
    ],
)
def test_an_address_is_read_as_a_url_spells_it(typed, read):
    assert read_variable("ssh_address", typed) == read


@pytest.mark.parametrize("typed", ["-oProxyCommand=x", "a b", "a;b", "a/b", "a:0", "a:65536", "a:b", "1:2:3", "ops@a"])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(GpugateError, match=r"gpugate_ssh_address: .* (is not a host's name|names an account)"):
        read_variable("ssh_address", typed)


def test_a_module_takes_only_what_the_lookup_gives():
    assert (given_fleet(None), given_fleet({"here": "a", "others": []})) == (None, Fleet("a"))
    with pytest.raises(GpugateError, match="fleet: a record has no others"):
        given_fleet({"here": "a"})
