"""On pods the file with the mark of an unused checkpoint is also the one that takes a result."""

import pytest

from dispatch_operator.core.checkpoints import UNUSED_MARK

MARK = f"{UNUSED_MARK} by this rank\n"


@pytest.mark.parametrize("mark", [MARK, ""])
@pytest.mark.parametrize("result", ["", '{"loss": 1}', '{\n  "note": "%s \\n é."\n}\n\n', f"{{}}\n{MARK}"])
def test_the_helper_removes_only_the_marks_line(job, tmp_path, mark, result):
    file = tmp_path / "termination-log"
    file.write_text(mark + result)
    inode = file.stat().st_ino

    assert job.resume(1, DISPATCH_CHECKPOINT_UNUSED=str(file)).path is None

    # The file is mounted into the container, so it cannot be replaced.
    assert (file.read_text(), file.stat().st_ino) == (result, inode)
