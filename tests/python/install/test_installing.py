"""What `meson install` and the Debian packages put on a host, in a folder that stands for one."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BUILD, CHECKOUT, TENSORFS, require_program, run

BUILD_DEADLINE_S = 600

pytestmark = pytest.mark.deadline(BUILD_DEADLINE_S)


@dataclass
class Host:
    root: Path

    def find(self, pattern):
        (path,) = self.root.rglob(pattern)
        return path

    def inside(self, path):
        return self.root / str(path).lstrip("/")

    @property
    def command(self):
        return self.find("bin/tensorfs")

    @property
    def settings(self):
        return self.find("etc/tensorfs/tensorfs.conf")

    @property
    def env(self):
        return {
            "LD_LIBRARY_PATH": str(self.find("libtensorfs.so.1").parent),
            "PKG_CONFIG_LIBDIR": str(self.find("tensorfs.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.root),
        }


def meson_install(root):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    require_program("dh", "debhelper")
    folder = tmp_path_factory.mktemp("debian")
    source = folder / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns("build", "build-*", ".*"))
    # Unoptimised, it builds in a third of the time.
    env = {"DEB_BUILD_OPTIONS": "noopt noautodbgsym", "DEB_CFLAGS_APPEND": "-g0"}
    run(
        "dpkg-buildpackage",
        "--build=binary",
        "--no-sign",
        cwd=source,
        env=env,
        timeout=BUILD_DEADLINE_S,
    )
    shutil.rmtree(source)
    return {path.name.partition("_")[0]: path for path in folder.glob("*.deb")}


@pytest.fixture(scope="module", params=["meson", "debian"])
def host(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    if request.param == "meson":
        meson_install(root)
    else:
        for package in request.getfixturevalue("packages").values():
            run("dpkg-deb", "--extract", package, root)
    return Host(root)


def commands():
    return re.findall(r"(?m)^  ([a-z]+) ", run(TENSORFS, "--help").partition("--help")[0])


def test_two_installed_nodes_run_the_installed_example(host, cluster, tmp_path):
    example = tmp_path / "example"
    flags = run("pkg-config", "--cflags", "--libs", "tensorfs", env=host.env).split()
    run("cc", host.find("examples/host.c"), *flags, "-o", example)
    a, b = cluster(2, program=host.command, env=host.env)

    (a / "7/greeting").write_text("hello")
    assert (b / "7/greeting").read_text() == "hello"
    run(example, "produce", a, "8", env=host.env)
    assert run(example, "consume", b, "8", env=host.env).count("every byte right") == 2
    assert str(BUILD) not in Path(f"/proc/{a.pid}/maps").read_text()


def test_the_library_is_versioned_and_exports_only_its_own_names(host):
    library = host.find("libtensorfs.so")
    assert "[libtensorfs.so.1]" in run("readelf", "--dynamic", library)
    names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert "tensorfs_connect" in names
    assert [name for name in names if not name.startswith("tensorfs_")] == []


def test_each_header_compiles_alone_as_c_and_cpp(host):
    flags = run("pkg-config", "--cflags", "tensorfs", env=host.env).split()
    headers = list(host.root.rglob("include/tensorfs/*.h"))
    assert {"tensorfs.h", "ioctl.h"} <= {header.name for header in headers}
    for language in "c", "c++":
        run("cc", "-x", language, "-fsyntax-only", "-Wall", "-Werror", *flags, *headers)


def render(page):
    options = ["-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n"]
    return run("sh", "-c", 'zcat -f "$0" | groff "$@"', page, *options)


def test_each_command_has_a_manual_page_with_all_of_its_help(host):
    require_program("groff", "groff-base")
    overview = render(host.find("man1/tensorfs.1*"))
    assert "mountpoint" in render(host.find("man5/tensorfs.conf.5*"))
    for command in commands():
        page = render(host.find(f"man1/tensorfs-{command}.1*"))
        assert f"tensorfs-{command}(1)" in overview
        assert "warning:" not in page
        words = set(re.findall(r"[-\w]+", run(TENSORFS, command, "--help").lower()))
        assert words - set(re.findall(r"[-\w]+", page.lower())) <= {"usage", "example"}


def complete(host, *words):
    script = 'source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))\n'
    script += '_tensorfs "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    completion = host.find("bash-completion/completions/tensorfs")
    return run("bash", "-c", script, completion, host.command, *words, env=host.env).split()


def test_bash_completes_commands_options_and_choices(host):
    assert complete(host, "") == [*commands(), "--help", "--version"]
    assert complete(host, "mount", "--etcd-p") == ["--etcd-password-file"]
    assert complete(host, "umount", "-") == ["--force", "--help"]
    assert complete(host, "mount", "--gpus", "") == ["all", "none"]
    assert complete(host, "mount", "--name", "--") == []
    assert complete(host, "no-such-command", "x") == []


def test_systemd_accepts_the_unit_and_finds_what_it_names(host, tmp_path):
    require_program("systemd-analyze", "systemd")
    unit = host.find("lib/systemd/system/tensorfs.service").read_text()
    program, *_, settings = re.search(r"(?m)^ExecStart=(.*)", unit)[1].split()
    assert (host.inside(program), host.inside(settings)) == (host.command, host.settings)

    moved = tmp_path / "tensorfs.service"
    moved.write_text(unit.replace(program, str(host.command)))
    assert "tensorfs" not in run("systemd-analyze", "verify", "--man=no", moved)


def test_the_settings_name_the_group_that_is_made_and_mount_a_node(host, cluster):
    group = re.search(r"(?m)^allow-group = (.*)", host.settings.read_text())[1]
    assert f"\ng {group} " in host.find("lib/sysusers.d/tensorfs.conf").read_text()
    (a,) = cluster(
        1, "--config", host.settings, "--allow-group", "0", program=host.command, env=host.env
    )
    assert a.status("name") == "a"


def test_each_suggested_setting_is_valid(host, tmp_path):
    suggestions = re.findall(r"(?m)^#([a-z].*)", host.settings.read_text())
    assert suggestions
    for line in suggestions:
        (tmp_path / "settings").write_text(line)
        run(TENSORFS, "mount", "--config", tmp_path / "settings", "--help")


def test_installing_again_keeps_edited_settings(tmp_path):
    meson_install(tmp_path)
    Host(tmp_path).settings.write_text("copies = 2\n")
    meson_install(tmp_path)
    assert Host(tmp_path).settings.read_text() == "copies = 2\n"


def test_a_debian_upgrade_keeps_the_settings_and_the_running_node(packages, tmp_path):
    run("dpkg-deb", "--control", packages["tensorfs"], tmp_path)
    assert (tmp_path / "conffiles").read_text() == "/etc/tensorfs/tensorfs.conf\n"
    assert "systemd-sysusers" in (tmp_path / "postinst").read_text()
    assert "restart" not in (tmp_path / "postinst").read_text()
    assert "libtensorfs1 (= " in run("dpkg-deb", "--field", packages["tensorfs"], "Depends")


def test_the_debian_version_is_the_command_s(packages):
    version = run("dpkg-deb", "--field", packages["tensorfs"], "Version").strip()
    assert version == run(TENSORFS, "--version").split()[1]
