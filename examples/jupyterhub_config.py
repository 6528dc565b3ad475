"""JupyterHub on a gpugate host. Each student's server gets a card of the pool, in that student's name."""

import asyncio

import aiohttp
from docker.errors import APIError
from dockerspawner import DockerSpawner
from jupyterhub.spawner import SpawnException
from traitlets import Integer

SOCKET = "/run/gpugate/course.sock"


class PoolSpawner(DockerSpawner):
    wait_seconds = Integer(600, config=True, help="How long a student waits for a card")
    notices = ()

    async def create_object(self):
        created = await super().create_object()
        self.notices = created["Warnings"] or ()
        return created

    async def start_object(self):
        # The start lasts until the student's turn. DockerSpawner's one thread would hold up everybody else meanwhile.
        timeout = aiohttp.ClientTimeout(total=self.wait_seconds)
        try:
            async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(SOCKET), timeout=timeout) as gate:
                answer = await gate.post(f"http://docker/containers/{self.container_id}/start")
                if not answer.ok:
                    raise SpawnException((await answer.json())["message"], reason="refused")
        except asyncio.TimeoutError:
            raise SpawnException("No GPU came free for you in time. Try again later.", reason="no_gpu") from None

    async def progress(self):
        while not self.notices:
            await asyncio.sleep(0.5)
        for notice in self.notices:
            yield {"progress": 50, "message": notice}


async def remove_container(spawner):
    """The hub itself stops only a container that runs."""
    spawner.notices = ()
    try:
        await spawner.docker("remove_container", spawner.object_name, force=True, v=True)
    except APIError as error:
        # It has gone, or is going.
        if error.status_code not in (404, 409):
            raise


c = get_config()  # noqa: F821  # pylint: disable=undefined-variable
c.JupyterHub.spawner_class = PoolSpawner
c.JupyterHub.hub_ip = "0.0.0.0"
c.JupyterHub.hub_connect_ip = "127.0.0.1"
c.PoolSpawner.hub_connect_url = "http://hub:8081"
c.PoolSpawner.client_kwargs = {"base_url": f"unix://{SOCKET}"}
c.PoolSpawner.image = "quay.io/jupyter/pytorch-notebook:cuda12-latest"
c.PoolSpawner.volumes = {"work-{username}": "/home/jovyan/work"}
c.PoolSpawner.remove = True
c.PoolSpawner.post_stop_hook = remove_container
# It covers the pull of the image, and the wait for a card.
c.PoolSpawner.start_timeout = 1800
c.PoolSpawner.extra_create_kwargs = {"labels": {"gpugate.for": "{raw_username}", "gpugate.attended": "true"}}
c.PoolSpawner.extra_host_config = {
    "device_requests": [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=any"]}],
    "extra_hosts": {"hub": "host-gateway"},
}
