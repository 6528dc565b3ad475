"""An engine that only stores things: images, volumes and containers that never run. It serves a socket."""

import io
import json
import re
import tarfile
import threading
from urllib.parse import parse_qs, unquote, urlsplit

from support.gate import ScriptedEngine, http_response


class StoreEngine(ScriptedEngine):
    def __init__(self, path):
        super().__init__(path)
        self.folder, self.scripts = path.parent, {"": self._serve}
        self.images, self.volumes, self.containers, self.files = {}, {}, {}, {}
        # Called with each request's line before it is served. What one returns is the response.
        self.meddlers = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def add_image(self, number, *tags, size=1000):
        image = {"Id": f"sha256:{number:064}", "RepoTags": list(tags), "RootFS": {"Layers": [number]}, "Size": size}
        self.images[image["Id"]] = image
        return image

    def add_volume(self, name, **more):
        (folder := self.folder / "volumes" / name).mkdir(parents=True)
        self.volumes[name] = {"Name": name, "Driver": "local", "Mountpoint": str(folder), **more}
        return folder

    def add_container(self, name, volume, is_running=False, writes=True):
        state, mounts = {"Running": is_running, "StartedAt": "once"}, [{"Name": volume, "RW": writes}]
        self.containers[name] = {"Id": name, "Name": f"/{name}", "State": state, "Mounts": mounts}

    def tags(self):
        return {tag: image["RootFS"]["Layers"][0] for image in self.images.values() for tag in image["RepoTags"]}

    def _serve(self, handler):
        seen = self.seen[-1]
        method, target = seen.line.split()
        query = {key: values[0] for key, values in parse_qs(urlsplit(target).query).items()}
        if meddled := next(filter(None, [meddle(seen.line) for meddle in self.meddlers]), None):
            handler.wfile.write(meddled)
            return
        try:
            answer = self._answer(f"{method} {unquote(urlsplit(target).path)}", query, seen.body)
            handler.wfile.write(http_response(answer))
        except KeyError:
            handler.wfile.write(failure(404, "no such thing"))

    def _image(self, name):
        named = {tag: image for image in self.images.values() for tag in (image["Id"], *image["RepoTags"])}
        return named.get(f"{name}:latest") or named[name]

    def _answer(self, request, query, body):
        def load():
            image = json.loads(body)
            self.images.setdefault(image["Id"], {**image, "RepoTags": []})
            return {"stream": f"Loaded image ID: {image['Id']}\n"}

        def create_container():
            self.add_container(query["name"], json.loads(body)["HostConfig"]["Mounts"][0]["Source"])
            return {"Id": query["name"]}

        def unpack(container):
            with tarfile.open(fileobj=io.BytesIO(body)) as archive:
                files = {each.name: archive.extractfile(each).read() for each in archive if each.isreg()}
            self.files[self.containers[container]["Mounts"][0]["Name"]] = files

        def users():
            (volume,) = json.loads(query["filters"])["volume"]
            return [each for each in self.containers.values() if each["Mounts"][0]["Name"] == volume]

        routes = {
            "GET /info": lambda: {"DockerRootDir": str(self.folder)},
            "GET /images/json": lambda: list(self.images.values()),
            "GET /images/get": lambda: self.images[query["names"]],
            "GET /images/(.+)/json": self._image,
            "GET /images/(.+)/history": lambda name: [{"Size": self._image(name)["Size"]}],
            "POST /images/load": load,
            "POST /images/create": lambda: self.add_image(0, f"{query['repo']}:latest"),
            "POST /images/(.+)/tag": lambda name: self._image(name)["RepoTags"].append("{repo}:{tag}".format(**query)),
            "DELETE /images/(.+)": lambda name: self.images.pop(self._image(name)["Id"]),
            "GET /volumes": lambda: {"Volumes": list(self.volumes.values())},
            "GET /volumes/(.+)": lambda name: self.volumes[name],
            "POST /volumes/create": lambda: self.volumes.setdefault(json.loads(body)["Name"], json.loads(body)),
            "DELETE /volumes/(.+)": lambda name: [self.volumes.pop(name), self.files.pop(name, None) and None],
            "GET /containers/json": users,
            "GET /containers/(.+)/json": lambda name: self.containers[name],
            "POST /containers/create": create_container,
            "PUT /containers/(.+)/archive": unpack,
            "DELETE /containers/(.+)": self.containers.pop,
        }
        (answer,) = [act(*found.groups()) for route, act in routes.items() if (found := re.fullmatch(route, request))]
        return {} if answer is None else answer


def failure(status, message):
    body = json.dumps({"message": message}).encode()
    return b"HTTP/1.1 %d Failed\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
