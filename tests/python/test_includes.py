"""tools/includes refuses each kind of include that it is there for."""

import pytest
from harness import CHECKOUT, run

SOUND = {"fs/store/a.c": "cluster/b.h", "cluster/lead/c.c": "cluster/b.h", "client/d.c": "gpu/e.h"}


def check(folder, includes, status):
    for source, header in includes.items():
        (folder / source).parent.mkdir(parents=True, exist_ok=True)
        (folder / source).write_text(f'#include <stdio.h>\n#include "{header}"\n')
    return run(CHECKOUT / "tools/includes", cwd=folder, status=status)


def test_includes_that_run_one_way_pass(tmp_path):
    assert check(tmp_path, SOUND, 0) == ""


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("cluster/x.c", "fs/store/a.h", "cluster/x.c: includes fs/store/a.h, which is in a later"),
        ("fs/server/x.c", "fs/fuse/y.h", "later layer"),
        ("client/x.c", "transport/y.h", "which only the daemon has"),
        ("fs/x.c", "common/y.h", "in no layer"),
        ("gpu/x.c", "tests/y.h", "in no layer"),
        ("cluster/x.c", "cluster/lead/y.h", "cluster/lead"),
    ],
)
def test_others_are_named(tmp_path, source, header, complaint):
    assert complaint in check(tmp_path, SOUND | {source: header}, 1)
