import subprocess
import sys

import numba
import numpy as np

from topologies.support.filling import filled

HEADER = "from topologies.support.compiled import compiled\n"


def test_a_kernel_is_compiled_again_when_its_callee_in_another_file_changes(tmp_path):
    caller = "from callee import inner\n@compiled\ndef outer():\n    return inner()\n"
    (tmp_path / "caller.py").write_text(HEADER + caller)
    program = f"import sys; sys.path.append({str(tmp_path)!r}); from caller import outer as f;"
    program += "print(f(), len(f.stats.cache_hits))"
    for value, cached in (1, 0), (1, 1), (22, 0):
        (tmp_path / "callee.py").write_text(f"{HEADER}@compiled\ndef inner():\n    return {value}\n")
        assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{value} {cached}\n"


def test_filled_makes_in_a_kernel_what_numpy_does():
    def arrays(n):
        return filled(n, True, np.bool_), filled((n, 2), -1, np.int32), filled(3, np.inf, np.float32)

    kernel = numba.njit(arrays)
    for n in 0, 5:
        for found, wanted in zip(kernel(n), arrays(n), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
