"""These run on the ansible-core that is installed beside pytest. `make test-versions` tries both ends of the range."""

import pytest

from support import packaging


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Where and how to run a playbook from a package that this ansible-core has built and installed."""
    folder = tmp_path_factory.mktemp("package")
    home = packaging.install(folder, packaging.tarball(folder))
    settings = {"ANSIBLE_CONFIG": str(home / "starter/ansible.cfg"), "ANSIBLE_NOCOLOR": "1"}
    return {"cwd": folder, "env": {**packaging.environment(folder), **settings}}
