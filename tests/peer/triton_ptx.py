"""Writes tests/golden/triton: PTX for matrix products, from a compiler that is not nvcc.

The simulator's reading of mma.sync, ldmatrix and cp.async must agree with Triton's for these
products to come out exact. It needs `pip install triton`, and no GPU.
"""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

FOLDER = Path(__file__).resolve().parents[1] / "golden/triton"


@triton.jit
def product(a, b, c, depth, b_is_transposed: tl.constexpr):
    """c[64, 64] = a[64, depth] · b[depth, 64], in tiles of 32. Long rows hold 128 values."""
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    sums = tl.zeros((32, 32), c.dtype.element_ty)
    for first in range(0, depth, 32):
        k = first + tl.arange(0, 32)
        places = columns * 128 + k[:, None] if b_is_transposed else k[:, None] * 64 + columns
        left = tl.load(a + rows * 128 + k[None, :])
        sums = tl.dot(left, tl.load(b + places), sums, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * 64 + columns, sums)


def write(name: str, inputs: str, sums: str, b_is_transposed: bool) -> None:
    types = {"a": f"*{inputs}", "b": f"*{inputs}", "c": f"*{sums}", "depth": "i32"}
    source = triton.compiler.ASTSource(
        product,
        types | {"b_is_transposed": "constexpr"},
        {"b_is_transposed": b_is_transposed},
        {(i,): [["tt.divisibility", 16]] for i in range(len(types))},
    )
    options = {"num_warps": 4, "num_stages": 3}
    compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32), options=options)
    code = compiled.asm["ptx"].split("\t.section")[0].replace(str(FOLDER.parents[2]) + "/", "")
    lines = [line.strip() for line in re.sub(r"//.*", "", code).splitlines() if line.strip()]
    head = f"// Triton {triton.__version__}, shared bytes: {compiled.metadata.shared}"
    (FOLDER / f"{name}.ptx").write_text("\n".join([head, *lines, ""]))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write("bf16", "bf16", "fp32", b_is_transposed=False)
    write("fp16", "fp16", "fp32", b_is_transposed=True)
    write("fp16_sums", "fp16", "fp16", b_is_transposed=False)
    write("tf32", "fp32", "fp32", b_is_transposed=True)
