"""Which kernel boots next, which signatures it demands, and whether it can load the driver's module."""

import os
import ssl

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.commands import Output
from ansible_collections.gpugate.host.plugins.module_utils._driver import boot
from ansible_collections.gpugate.host.plugins.module_utils._driver.boot import Signing, read_boot, read_module
from ansible_collections.gpugate.host.plugins.module_utils._driver.fitness import against_module
from support.drivers import A100, V100, pci_card

OLDER, NEWER = "6.8.0-9-generic", "6.8.0-10-generic"
DRIVER = "580.95.05"
GUID = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
MENU = f"""\
if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
else
   set default="DEFAULT"
fi
function load_video {{
  insmod all_video
}}
menuentry 'Ubuntu' --class os $menuentry_id_option 'gnulinux-simple-1f' {{
	linux	/boot/vmlinuz-{NEWER} root=UUID=1f ro
}}
submenu 'Advanced options' $menuentry_id_option 'gnulinux-advanced-1f' {{
	menuentry 'Ubuntu, with Linux {NEWER}' $menuentry_id_option 'gnulinux-{NEWER}-advanced-1f' {{
		linux	/boot/vmlinuz-{NEWER} root=UUID=1f ro
	}}
	menuentry 'Ubuntu, with Linux {OLDER}' $menuentry_id_option 'gnulinux-{OLDER}-advanced-1f' {{
		linux	/boot/vmlinuz-{OLDER} root=UUID=1f ro
	}}
}}
"""


def host(root, files, kernels=(OLDER, NEWER)):
    for name, content in {**{f"boot/vmlinuz-{kernel}": "" for kernel in kernels}, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_boot(root)


def efi(**variables):
    return {f"sys/firmware/efi/efivars/{name}-{GUID}": b"\6\0\0\0" + value for name, value in variables.items()}


@pytest.mark.parametrize(
    ("default", "saved", "kernel"),
    [
        ("0", "", NEWER),
        ("1>1", "", OLDER),
        (f"Advanced options>Ubuntu, with Linux {OLDER}", "", OLDER),
        (f"gnulinux-advanced-1f>gnulinux-{OLDER}-advanced-1f", "", OLDER),
        # GRUB does not look inside a submenu that is not named.
        (f"Ubuntu, with Linux {OLDER}", "", NEWER),
        ("${saved_entry}", "saved_entry=1>1", OLDER),
        ("${saved_entry}", "", NEWER),
        ("0", "saved_entry=1>1\nnext_entry=", NEWER),
        ("0", "next_entry=1>1", OLDER),
    ],
)
def test_grub_says_which_kernel_boots_next(tmp_path, default, saved, kernel):
    files = {"boot/grub/grub.cfg": MENU.replace("DEFAULT", default), "boot/grub/grubenv": saved}
    assert host(tmp_path, files).next_kernel({}) == kernel


def test_rhel_boots_its_saved_entry_or_else_its_newest(tmp_path):
    first, patched = "5.14.0-570.el9.x86_64", "5.14.0-570.2.1.el9_6.x86_64"
    menu = {"boot/grub2/grub.cfg": 'set default="${saved_entry}"\nblscfg\n'}
    assert host(tmp_path, menu, (first, patched, "0-rescue-9f3")).next_kernel({}) == patched
    assert host(tmp_path, {"boot/grub2/grubenv": f"saved_entry=9f3-{first}"}, ()).next_kernel({}) == first


def test_systemd_boot_goes_by_its_variable_before_its_file(tmp_path):
    files = {**efi(LoaderInfo="systemd-boot 257".encode("utf-16-le")), "efi/loader/loader.conf": f"default 9f3-{OLDER}"}
    assert host(tmp_path, files).next_kernel({}) == OLDER
    assert host(tmp_path, efi(LoaderEntryDefault=f"9f3-{NEWER}.conf".encode("utf-16-le"))).next_kernel({}) == NEWER


def test_a_kernel_that_the_install_brings_boots_next_and_needs_headers_of_its_own(tmp_path):
    assert read_boot(tmp_path).next_kernel({}) == os.uname().release
    found, latest = host(tmp_path, {f"lib/modules/{NEWER}/build/Makefile": ""}), "6.12.41+deb13-amd64"
    assert found.next_kernel({f"linux-image-{latest}-unsigned": "1", "linux-image-amd64": "1"}) == latest
    assert [found.has_headers(kernel, {}) for kernel in (OLDER, NEWER, latest)] == [False, True, False]
    assert found.has_headers(latest, {f"linux-headers-{latest}": "1"})


SERIAL = b"\x9b\xce\xe2\x30\x34\xce\x1f\x58"
CERTIFICATE = b"\x30\x82" + SERIAL + b"DKMS module signing key"
ON = efi(SecureBoot=b"\1")
KEY = {"var/lib/dkms/mok.pub": CERTIFICATE}
ENROLLED = efi(MokListRT=b"another" + CERTIFICATE)


@pytest.mark.parametrize(
    ("files", "is_trusted"),
    [
        ({}, None),
        (efi(SecureBoot=b"\0"), None),
        ({**ON, **efi(MokSBStateRT=b"\1")}, None),
        (ON, False),
        ({"sys/module/module/parameters/sig_enforce": "Y\n"}, False),
        ({"sys/kernel/security/lockdown": "none [integrity] confidentiality\n"}, False),
        ({**ON, **KEY, **efi(MokNew=CERTIFICATE)}, False),
        ({**ON, **KEY, **ENROLLED}, True),
        ({**ON, **KEY, "sys/firmware/efi/mok-variables/MokListRT": CERTIFICATE}, True),
        (
            {**ON, **KEY, "proc/keys": f"1d I------ 1 perm 1f03 0 0 asymmetri Site: {SERIAL.hex()}: X509.rsa 1f58 []"},
            True,
        ),
        ({**ON, **KEY, **ENROLLED, "etc/os-release": "ID=ubuntu"}, False),
        ({**ON, **ENROLLED, "etc/os-release": "ID=ubuntu", "var/lib/shim-signed/mok/MOK.der": CERTIFICATE}, True),
        (
            {
                **ON,
                **ENROLLED,
                "etc/dkms/framework.conf.d/site.conf": '# mok_certificate=/no\nmok_certificate="/root/site.pem"\n',
                "root/site.pem": ssl.DER_cert_to_PEM_cert(CERTIFICATE),
            },
            True,
        ),
    ],
)
def test_whether_signatures_count_and_that_of_dkms_is_trusted(tmp_path, files, is_trusted):
    signing = host(tmp_path, files).signing
    assert (signing and signing.trusts_dkms) == is_trusted


# As kmod 30 prints them.
PLAIN = f"insmod /lib/modules/{NEWER}/updates/dkms/nvidia.ko.zst \n"
DEBIANS = "install modprobe -i nvidia-current-open $CMDLINE_OPTS \n"
SIGNATURE = "signer:         Site\nsig_key:        9B:CE:E2:30:\n\t\t34:CE:1F:58\nsignature:      6E:84:\n\t\tC8:25\n"


def modinfo(version=DRIVER, built_for=NEWER, folder="updates/dkms", signature=""):
    return (
        f"filename:       /lib/modules/{NEWER}/{folder}/nvidia.ko\nversion:        {version}\n"
        f"license:        Dual MIT/GPL\nsrcversion:     ABC\ndepends:        \n"
        f"vermagic:       {built_for} SMP preempt mod_unload modversions \n{signature}"
    )


@pytest.mark.parametrize(
    ("steps", "modules", "signing", "card", "words"),
    [
        (PLAIN, {"nvidia": modinfo()}, None, A100, ""),
        (DEBIANS, {"nvidia-current-open": modinfo(), "nvidia": modinfo("535.54.03")}, None, A100, ""),
        ("", {}, None, A100, "has no NVIDIA module"),
        (DEBIANS, {}, None, A100, "has no NVIDIA module"),
        ("install /bin/false \n", {"nvidia": modinfo()}, None, A100, "has no NVIDIA module"),
        (PLAIN, {"nvidia": modinfo("535.54.03")}, None, A100, "has a module of driver 535.54.03"),
        (PLAIN, {"nvidia": modinfo(built_for=OLDER)}, None, A100, f"built for {OLDER}"),
        (PLAIN, {"nvidia": modinfo(built_for=OLDER, folder="weak-updates")}, None, A100, ""),
        (PLAIN, {"nvidia": modinfo()}, None, V100, "open kernel modules do not drive"),
        (PLAIN, {"nvidia": modinfo()}, Signing(), A100, "is not signed"),
        (PLAIN, {"nvidia": modinfo(signature=SIGNATURE)}, Signing(), A100, "signed by Site, which it does not trust"),
        (PLAIN, {"nvidia": modinfo(signature=SIGNATURE)}, Signing(enrolled=CERTIFICATE), A100, ""),
        (PLAIN, {"nvidia": modinfo(signature=SIGNATURE, folder="kernel/nvidia-580srv")}, Signing(), A100, ""),
        # A key that was made anew has the name of the one that is enrolled.
        (
            PLAIN,
            {"nvidia": modinfo(signature=SIGNATURE)},
            Signing(kernel_keys="asymmetri Site: 0123456789abcdef: X509.rsa", dkms_certificate=CERTIFICATE),
            A100,
            "does not trust",
        ),
    ],
)
def test_the_next_kernel_needs_a_module_that_it_can_load(monkeypatch, steps, modules, signing, card, words):
    def kmod(program, *arguments, check):
        assert arguments[:2] == ("--set-version", NEWER)
        return Output(0, steps if program == "modprobe" else modules.get(arguments[-1], ""), "")

    monkeypatch.setattr(boot, "run", kmod)
    found = against_module(read_module(NEWER), NEWER, DRIVER, signing, [pci_card(card)])
    assert [words in objection for objection in found] == ([True] if words else [])
