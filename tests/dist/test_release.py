"""What `make dist` built, for both architectures."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

from testbed.paths import crate_version
from testbed.aws.imds import Imds
from testbed.paths import ROOT
from testbed.process import run
from testbed.waiting import wait_until

DIST = ROOT / "dist"
VERSION = crate_version()
CPUS = {"amd64": "x86_64", "arm64": "aarch64"}
IMAGE = DIST / f"drainlock-{VERSION}-oci.tar"

every_architecture = pytest.mark.parametrize("arch", CPUS)


def deb(arch):
    return DIST / f"drainlock_{VERSION}_{arch}.deb"


def rpm(arch):
    return DIST / f"drainlock-{VERSION}-1.{CPUS[arch]}.rpm"


def tarball(arch):
    return DIST / f"drainlock-{VERSION}-{CPUS[arch]}.tar.gz"


def unpack_binary(arch, directory):
    run("dpkg-deb", "--extract", deb(arch), directory)
    return directory / "usr/bin/drainlock"


@pytest.fixture
def drains(cluster, drainlock, monkeypatch):
    """drains(binary) checks that it drains a node on a spot notice."""

    def check(binary):
        monkeypatch.setenv("DRAINLOCK_BINARY", str(binary))
        node = cluster.add_node()
        pod = cluster.add_pod("web", node)
        with Imds() as imds:
            drainlock(node, imds=imds.url)
            imds.spot(120)
            wait_until(lambda: not cluster.pods(node), 60, "the pod to go")
        assert cluster.is_cordoned(node)
        assert pod.reason == "EvictionByEvictionAPI"

    return check


def test_every_file_is_there_with_its_checksum():
    files = {IMAGE.name, *(kind(arch).name for kind in (deb, rpm, tarball) for arch in CPUS)}
    assert {file.name for file in DIST.iterdir()} == {*files, "SHA256SUMS"}
    checked = run("env", "-C", DIST, "LC_ALL=C", "sha256sum", "--check", "SHA256SUMS")
    assert set(checked.splitlines()) == {f"{file}: OK" for file in files}


@every_architecture
def test_the_binary_is_static_and_at_most_16_mb(arch, tmp_path):
    binary = unpack_binary(arch, tmp_path)
    elf = run("readelf", "--file-header", "--program-headers", "--dynamic", binary)
    assert {"amd64": "X86-64", "arm64": "AArch64"}[arch] in elf
    assert "INTERP" not in elf and "NEEDED" not in elf
    assert binary.stat().st_size <= 16_000_000


@every_architecture
def test_the_rpm_the_tarball_and_the_image_hold_the_debs_binary(arch, tmp_path):
    binary = unpack_binary(arch, tmp_path / "deb")
    digest = run("sha256sum", binary).split()[0]
    assert re.search(
        f"^/usr/bin/drainlock .* {digest} ", run("rpm", "-qp", "--dump", rpm(arch)), re.M
    )
    with tarfile.open(tarball(arch)) as archive:
        member = archive.extractfile(f"drainlock-{VERSION}-{CPUS[arch]}/drainlock")
        assert member.read() == binary.read_bytes()

    image = tmp_path / "image"
    run("skopeo", f"--override-arch={arch}", "copy", f"oci-archive:{IMAGE}", f"dir:{image}")
    [layer] = json.loads((image / "manifest.json").read_text())["layers"]
    with tarfile.open(image / layer["digest"].removeprefix("sha256:")) as archive:
        assert archive.extractfile("usr/bin/drainlock").read() == binary.read_bytes()
        roots = archive.extractfile("etc/ssl/certs/ca-certificates.crt").read()
        assert roots.count(b"BEGIN CERTIFICATE") > 100


@every_architecture
def test_lintian_finds_no_error(arch):
    result = subprocess.run(["lintian", deb(arch)], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "E: " not in result.stdout, result.stdout + result.stderr


@every_architecture
def test_rpmlint_finds_no_error(arch):
    command = ["rpmlint", "--rpmlintrc", ROOT / "packaging/rpm/rpmlintrc", rpm(arch)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "1 packages and 0 specfiles checked; 0 errors" in result.stdout, result.stdout


def test_the_arm64_binary_drains_under_emulation(drains, tmp_path):
    emulated = tmp_path / "drainlock"
    emulated.write_text(f'#!/bin/sh\nexec qemu-aarch64 {unpack_binary("arm64", tmp_path)} "$@"\n')
    emulated.chmod(0o755)
    drains(emulated)


def test_cargo_install_from_the_crate_gives_a_binary_that_drains(drains, tmp_path):
    # Kept between runs, for the dependencies' sake. Optimizing would show nothing more.
    target = ROOT / "target/install"
    cargo = ("env", "-C", tmp_path, f"CARGO_TARGET_DIR={target}", "cargo")
    install = (*cargo, "install", "--locked", "--debug", "--root", tmp_path)
    checkout = tmp_path / "checkout"
    run("git", "clone", ROOT, checkout)
    manifest = f"--manifest-path={checkout}/Cargo.toml"
    run(*cargo, "package", "--locked", "--offline", "--no-verify", manifest)
    run("tar", "-xf", target / f"package/drainlock-{VERSION}.crate", "-C", checkout)
    run(*install, "--offline", "--path", checkout / f"drainlock-{VERSION}", timeout=3600)
    shutil.rmtree(checkout)

    drains(tmp_path / "bin/drainlock")


def test_cargo_install_from_git_gives_a_binary_that_drains(drains, tmp_path):
    """`make test-dist` has installed it."""
    drains(shutil.copy(ROOT / "target/from-git/bin/drainlock", tmp_path))
