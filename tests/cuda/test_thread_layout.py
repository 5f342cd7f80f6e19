"""How threads share a block that they load."""

import ast
from itertools import product

from cuda_devices import quantised

from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.thread_layout import block_layouts


def test_a_thread_that_transposes_bytes_holds_whole_words_along_k():
    across = factors_of(quantised(64, 256, 512)).right
    assert not across.along_k
    for lines, depth, warps in product((16, 32, 64, 128), (64, 128, 256, 512), (4, 8)):
        written = block_layouts(across, lines, depth, warps, 1).written
        (_, along_k), *_ = ast.literal_eval(written.removeprefix("gl.BlockedLayout"))
        assert along_k % 4 == 0, (lines, depth, warps)
