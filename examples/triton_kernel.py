"""Compiles a Triton kernel for an H100, which needs no GPU. It knows nothing of Stoker."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def add_one(values, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(values + places, tl.load(values + places, places < count) + 1, places < count)


def main():
    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    signature = {"values": "*fp32", "count": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(add_one, signature, {"BLOCK": 1024})
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
    origin = "in the cache" if hits == [True] else "compiled"
    print(f"add_one was {origin}, and has {len(code):,} bytes of code")


if __name__ == "__main__":
    main()
