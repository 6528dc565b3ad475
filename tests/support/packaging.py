"""Installing the collection outside the checkout, as its users do."""

import shutil

from lab.playbook import BIN
from lab.process import PROJECT, execute

GALAXY = str(BIN / "ansible-galaxy")


def environment(folder):
    return {"ANSIBLE_COLLECTIONS_PATH": str(folder / "installed"), "ANSIBLE_PIPELINING": "true"}


def install(folder, source):
    """Install into `folder`, and return the collection's new home."""
    execute([GALAXY, "collection", "install", "--offline", source], cwd=folder, env=environment(folder))
    return folder / "installed/ansible_collections/gpugate/host"


def tarball(folder):
    execute([GALAXY, "collection", "build", "--output-path", str(folder)], cwd=PROJECT)
    return str(next(folder.glob("gpugate-host-*.tar.gz")))


def git_url(folder):
    """Commit the working tree to a repository of its own, so that uncommitted work is tested too."""
    repository = folder / "repository"
    names = execute(["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=PROJECT).stdout
    for name in names.splitlines():
        if (PROJECT / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, repository / name, follow_symlinks=False)
    identity = ["-c", "user.name=lab", "-c", "user.email=lab@lab.test"]
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "Working tree"]):
        execute(["git", *identity, *arguments], cwd=repository)
    return f"git+file://{repository}"
