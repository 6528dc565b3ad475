"""A machine in a folder, for `converge` and `uninstall`. Its files are real, and its programs only take notes."""

import builtins
import grp
import hashlib
import io
import json
import os
import pwd
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.gpugate.host.plugins.module_utils._base import commands, paths
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import RunSettings
from ansible_collections.gpugate.host.plugins.module_utils._repos import (
    accounts,
    converge,
    host_shells,
    preflight,
    removal,
)
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import owners
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups, namespaces

_PACKAGE = commands.__name__.rpartition("._common")[0]
_MOVED = ("/etc", "/run", "/srv", "/sys", "/usr/local", "/var", "/proc/sys")
# Each call that can change a file, and how its further arguments tell that it will.
_WRITES = {
    (os, "open"): lambda flags, *_others: flags & (os.O_WRONLY | os.O_RDWR),
    **{(owner, "open"): lambda mode="r", *_others: set(mode) & set("wax+") for owner in (io, builtins)},
    **{
        (os, name): lambda *_others: True
        for name in ("chmod", "mkdir", "remove", "unlink", "rename", "replace", "rmdir")
    },
}


def _confined(call, is_write, root):
    """No audit hook does this, since with one Python 3.11 cannot start two traced threads at once."""

    def confined(*arguments, **options):
        if arguments and str(arguments[0]).startswith(_MOVED) and is_write(*arguments[1:]):
            assert str(arguments[0]).startswith(str(root)), arguments
        return call(*arguments, **options)

    return confined


class FolderMachine:
    def __init__(self, root, monkeypatch):
        self.root, self.commands, self.groups, self.accounts = root, [], {}, {"alice": 1001, "bob": 1002}
        # The numbers of groups, and of accounts' primary groups, where they matter.
        self.gids = {}
        # Plain files that stand in for the cards' nodes, and the accounts' shells where they matter.
        self.nodes, self.shells = [], {}
        # Each container that was stopped, with the seconds that it got.
        self.signalled = []
        for (owner, name), is_write in _WRITES.items():
            monkeypatch.setattr(owner, name, _confined(getattr(owner, name), is_write, root))
        for module in [module for name, module in sys.modules.items() if name.startswith(_PACKAGE)]:
            for name, value in list(vars(module).items()):
                if isinstance(value, Path) and str(value).startswith(_MOVED):
                    monkeypatch.setattr(module, name, self.path(value))
        monkeypatch.setattr(commands, "subprocess", SimpleNamespace(**{**vars(subprocess), "Popen": self._start}))
        monkeypatch.setattr(converge, "host_python", lambda: "/usr/bin/python3")
        monkeypatch.setattr(removal, "end_containers", self.end_containers)
        monkeypatch.setattr(os, "chown", lambda *_arguments, **_options: None)
        monkeypatch.setattr(preflight, "namespace_gaps", lambda *_arguments: ())
        monkeypatch.setattr(namespaces, "can_translate", lambda *_arguments: True)
        # Any account can set this kind.
        monkeypatch.setattr(owners, "_STAMP", "user.gpugate.ids")
        monkeypatch.setattr(grp, "getgrnam", self._group)
        monkeypatch.setattr(pwd, "getpwnam", self._account)
        monkeypatch.setattr(accounts, "list_accounts", self._list_accounts)
        monkeypatch.setattr(host_shells, "_nodes", lambda: self.nodes)
        monkeypatch.setattr(accounts, "groups_of", lambda _name, gid: [gid])
        monkeypatch.setattr(pwd, "getpwuid", self._account_with)
        self.put("/proc/sys/net/ipv4/ip_forward", "0")

    def _group(self, name):
        return grp.struct_group((name, "x", self.gids.get(name, os.getgid()), list(self.groups[name])))

    def _account(self, name):
        uid, home = self.accounts[name], str(self.path(f"/home/{name}"))
        return pwd.struct_passwd((name, "x", uid, self.gids.get(name, uid), "", home, self.shells.get(name, "/bin/sh")))

    def _account_with(self, uid):
        name = {number: name for name, number in self._accounts().items()}[uid]
        return SimpleNamespace(pw_name=name, pw_shell=self.shells.get(name, "/bin/sh"))

    def _list_accounts(self):
        entries = map(self._account, self.accounts)
        return [accounts.Listed(each.pw_name, each.pw_uid, each.pw_gid, each.pw_shell) for each in entries]

    def _accounts(self):
        return {"operator": os.getuid(), **self.accounts}

    def _start(self, argv, **_options):
        self.commands.append(argv)
        if argv[0] == "rm":
            assert all(Path(target).is_relative_to(self.root) for target in argv[argv.index("--") + 1 :])
            subprocess.run(argv, check=True)
        elif argv[0] == "groupadd":
            self.groups[argv[-1]] = []
        elif argv[0] == "groupdel":
            del self.groups[argv[-1]]
        elif argv[:2] == ("gpasswd", "--add"):
            assert argv[2] in self.accounts
            self.groups[argv[3]].append(argv[2])
        elif argv[:2] == ("gpasswd", "--delete"):
            self.groups[argv[3]].remove(argv[2])
        return SimpleNamespace(communicate=lambda *_arguments: ("", ""), returncode=0)

    def start(self, repo, name, seconds=None, policy="no"):
        container_id = hashlib.sha256(name.encode()).hexdigest()
        folder = f"/srv/gpugate/{repo}/docker/containers/{container_id}"
        self.put(f"{folder}/config.v2.json", json.dumps({"Name": f"/{name}", "Config": {"StopTimeout": seconds}}))
        self.put(f"{folder}/hostconfig.json", json.dumps({"RestartPolicy": {"Name": policy}}))
        self.put(self.cgroup(repo, container_id).relative_to(self.root) / "cgroup.events", "populated 1")

    def cgroup(self, repo, container_id):
        return cgroups.container_cgroup(repo, container_id)

    def end_containers(self, repo, stops, *_how_to_find):
        for stop in stops:
            self.signalled.append((stop.holder.container, stop.grace_seconds))
            (self.cgroup(repo, stop.holder.id) / "cgroup.events").write_text("populated 0")

    def path(self, absolute):
        return self.root / str(absolute).lstrip("/")

    def put(self, absolute, text="somebody's own\n"):
        file = self.path(absolute)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def settings(self, **changes):
        places = {"data_root": "/srv/gpugate", "inventory_path": "/etc/rediacc/gpu/inventory.json"}
        places |= {key: changes.pop(key) for key in (*places, "metrics_file") if key in changes}
        return RunSettings(
            **{key: str(self.path(place)) for key, place in places.items()}, allow_untested=True, **changes
        )

    def converge(self, *repos, check_mode=False, fleet=None, **settings):
        for program in (paths.GATE_PROGRAM, paths.AGENT_PROGRAM):
            self.put(program.relative_to(self.root), "a program")
        return converge.converge(repos, self.settings(**settings), check_mode, fleet)[0]

    def uninstall(self, purge=False, **settings):
        return removal.uninstall(self.settings(**settings), purge, check_mode=False)

    def files(self):
        return {f"/{file.relative_to(self.root)}" for file in self.root.rglob("*") if not file.is_dir()}
