"""No container gets a volume whose import has not ended."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.imports import PartialCopy, write_partial_copies
from support.gate import http_response


@pytest.mark.parametrize(
    "host_config", [{"Binds": ["data:/d:ro"]}, {"Mounts": [{"Type": "volume", "Source": "data", "Target": "/d"}]}]
)
def test_only_the_copy_that_is_on_record_is_refused(rig, host_config):
    def create(*copies):
        write_partial_copies(rig.folder / "imports.json", copies)
        return rig.call("POST", "/containers/create", {"Image": "web", "HostConfig": host_config})

    rig.engine.scripts["/volumes/data"] = http_response({"Labels": {"gpugate.import": "1f"}})
    status, error = create(PartialCopy("alpha", "data", "1f"))
    assert (status, "`gpugate import --repo alpha --volume data` again" in error["message"]) == (403, True)
    assert create(PartialCopy("beta", "data", "1f"), PartialCopy("alpha", "data", "another"))[0] == 204

    (rig.folder / "imports.json").write_text("{")
    assert rig.call("POST", "/containers/create", {"Image": "web", "HostConfig": host_config})[0] == 403
    assert rig.call("POST", "/containers/create", {"Image": "web"})[0] == 204
