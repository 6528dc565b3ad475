"""Requests in the shapes that SDKs give them, and the gate's proxy for the classic builder."""

import json
from urllib.parse import parse_qs, quote

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._repos.launch import add_proxy
from support.gate import http_response

GATEWAY_MODE = "com.docker.network.bridge.gateway_mode_ipv4"


@pytest.mark.parametrize(
    ("line", "document", "forwarded", "fields"),
    [
        ("POST /containers/create?name=c&Image=a&Cmd=x", {"name": "c", "Image": "a"}, "?name=c", {"Image"}),
        ("POST /containers/create", {"Runtime": "runc", "HostConfig": {"Runtime": "runc"}}, "/create", set()),
        ("POST /containers/c/stop?t=1", {"t": 1}, "/stop?t=1", None),
        ("POST /containers/c/attach?hijack=true&stdin=true", {"hijack": True, "stdin": True}, "?stdin=true", None),
        ("POST /exec/e/start", {"hijack": True, "stdin": True, "Tty": True}, "/start", {"Tty"}),
        ("POST /networks/create?Name=n", {"Name": "n"}, "/create", {"Name"}),
        ("POST /networks/create", {"Options": {GATEWAY_MODE: "isolated"}}, "/create", {"Options"}),
        ("GET /containers/json?trunc_cmd=1", None, "?trunc_cmd=1", None),
        ("DELETE /containers/web/db?link=1", None, "/containers/web/db?link=1", None),
        *(
            (f"{method} /networks/{name}{verb}", None, f"/networks/{name}{verb}", None)
            for name in map(quote, ("my net", "r\N{LATIN SMALL LETTER E WITH ACUTE}seau", "a/b", "50%?#"))
            for method, verb in (("GET", ""), ("DELETE", ""))
        ),
    ],
)
def test_what_the_engine_does_not_read_is_dropped(rig, line, document, forwarded, fields):
    assert rig.call(*line.split(), document)[0] == 204
    seen = rig.engine.seen[-1]
    assert seen.line.endswith(forwarded)
    assert (set(json.loads(seen.body)) - {"HostConfig", "Labels"} if seen.body else None) == fields


@pytest.mark.parametrize(
    ("line", "document"),
    [
        ("POST /containers/c/exec?Privileged=true", {"Privileged": True}),
        ("POST /containers/c/start?checkpoint=x", {"checkpoint": "x"}),
        ("POST /containers/c/start", {"Binds": ["/:/host"]}),
        ("DELETE /containers/c/checkpoints/x", None),
        ("DELETE /networks/%2e%2e/plugins/x", None),
        ("POST /networks/host/connect", {"Container": "c"}),
    ],
)
def test_repeating_a_field_admits_nothing(rig, line, document):
    assert rig.call(*line.split(), document)[0] in (400, 403)
    assert rig.engine.seen == []


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG_DIR", tmp_path)
    paths.repo_config_dir("alpha").mkdir(parents=True)
    paths.build_proxy("alpha").write_text('{"format": 1, "http": "http://p:1", "no_proxy": "a,b"}')
    return {"http_proxy": "http://p:1", "HTTP_PROXY": "http://p:1"}


def test_the_classic_builder_gets_the_proxy_that_the_build_does_not_set(rig, proxy):
    own = {"NO_PROXY": "\N{SNOWMAN}"}
    rig.exchange(f"POST /build?buildargs={quote(json.dumps(own, ensure_ascii=False))} HTTP/1.0\r\n\r\n".encode())
    (arguments,) = parse_qs(rig.engine.seen[-1].line.partition("?")[2])["buildargs"]
    assert json.loads(arguments) == {**proxy, **own}


def test_a_buildkit_step_gets_it_too(tmp_path, proxy):
    (tmp_path / "config.json").write_text('{"process": {"env": ["no_proxy=own"]}}')
    add_proxy("alpha", "--log", "x", "run", "--bundle", str(tmp_path), "step")
    environment = json.loads((tmp_path / "config.json").read_text())["process"]["env"]
    assert dict(entry.split("=") for entry in environment) == {**proxy, "no_proxy": "own"}


@pytest.mark.parametrize(
    ("image", "name"), [("testcontainers/ryuk:0.14.0", ""), ("mirror.example/reaper", "testcontainers-ryuk-1")]
)
def test_the_reaper_of_testcontainers_is_made_without_the_privilege_that_it_asks_for(rig, image, name):
    rig.engine.scripts["/create"] = http_response({"Id": "c1", "Warnings": []}, 201)
    reaper = {"Image": image, "HostConfig": {"AutoRemove": True, "Privileged": True}}
    status, answer = rig.call("POST", f"/containers/create?name={name}", reaper)
    assert (status, "ryuk.container.privileged" in answer["Warnings"][0]) == (201, True)
    assert json.loads(rig.engine.seen[-1].body)["HostConfig"] == {"AutoRemove": True}


@pytest.mark.parametrize(
    ("image", "cure"),
    [
        ("moby/buildkit:buildx-stable-1", "buildx use default"),
        ("docker:28-dind", "docker_socket"),
        ("ryuken", "device"),
    ],
)
def test_any_other_privileged_container_is_refused_with_the_cure_for_its_image(rig, image, cure):
    status, answer = rig.call("POST", "/containers/create", {"Image": image, "HostConfig": {"Privileged": True}})
    assert (status, cure in answer["message"], rig.engine.seen) == (403, True, [])
