"""A client in mount, network and pid namespaces of its own."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, eventually, run

EXAMPLE = BUILD / "client/examples/host-example"
CONTAINER = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture(autouse=True, scope="module")
def _may_make_namespaces():
    if subprocess.run(
        [*CONTAINER, "true"], capture_output=True, check=False, timeout=60
    ).returncode:
        pytest.skip("this user cannot make namespaces")


def contained(script, *arguments, **options):
    return run(*CONTAINER, "sh", "-ec", script, "sh", *arguments, **options)


def test_it_waits_for_a_file_and_answers_through_a_mount_at_another_path(pair, step, tmp_path):
    a, b = pair
    script = """
        mount --bind "$1" "$2"; umount "$1"
        word=$(cat "$2/$3/ask")
        echo "$word $$" >"$2/$3/answer"
    """
    with ThreadPoolExecutor() as pool:
        client = pool.submit(contained, script, b, tmp_path, str(step))
        eventually(lambda: client.done() or b.metric("tensorfs_waiters"))
        (a / step / "ask").write_text("pid")
        client.result()
    assert (a / step / "answer").read_text() == "pid 1\n"


def test_it_maps_tensors_with_nothing_but_the_socket(pair, step, tmp_path):
    script = (
        'mount --bind "$1" "$TENSORFS_SOCKET"; umount "$2"; mount -t tmpfs none "$3"; shift 3; "$@"'
    )
    env = {"TENSORFS_SOCKET": str(tmp_path / "socket")}
    (tmp_path / "socket").touch()
    for node, role in zip(pair, ["produce", "consume"], strict=True):
        shared_and_hidden = node.status("socket"), node.mount, node.state
        output = contained(script, *shared_and_hidden, EXAMPLE, role, node, str(step), env=env)
    assert output.count("every byte right") == 2


def test_it_is_told_to_share_the_socket_when_it_has_only_the_mount(pair, step):
    script = 'mount -t tmpfs none "$1"; shift; "$@"'
    output = contained(script, pair[0].state, EXAMPLE, "produce", pair[0], str(step), status=1)
    assert "share that socket and name it in TENSORFS_SOCKET" in output
