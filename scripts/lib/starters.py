"""A working file for each kernel, from which to start a variant."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STARTERS = ROOT / "apps/starters"
# No case of these suits their first variant, so they start from their second, "plain".
NEVER_PACKED = {"add_row", "noise_add_joined", "reverse_step_joined"}
DEFINITION = re.compile(r"^constinit const Kernel<(\w+)> (\w+) =(.*?);$", re.MULTILINE | re.DOTALL)


def kernel_names() -> list[str]:
    headers = "".join(header.read_text() for header in (ROOT / "kernels").glob("*/*.h"))
    lists = re.findall(r"^extern const Kernel<\w+> ([\w, ]+);", headers, re.MULTILINE)
    return sorted(name for names in lists for name in names.split(", "))


def copy_of(source: Path, kernel: str, variant: str) -> str:
    """The library's own file, in a namespace of its own, and a registration of part of it."""
    text = source.read_text().replace("namespace ddpm::kernels", "namespace ddpm::kernels::mine")
    return (
        f"// A variant of {kernel}, which starts as a copy of {source.relative_to(ROOT)}.\n"
        + text.replace("constinit const", "[[maybe_unused]] constexpr")
        + "\nconst bool registered = [] {\n"
        "  using namespace ddpm;\n"
        f"{variant}"
        f"  register_variant(kernels::{kernel}, variant);\n"
        "  return true;\n"
        "}();\n"
    )


def starter_for(kernel: str) -> str:
    if kernel.startswith("conv_"):
        return (STARTERS / "convolution.cu").read_text().replace("conv_forward", kernel)
    if kernel.startswith(("attention", "matmul")):
        return (STARTERS / f"{kernel.removesuffix('_backward')}.cu").read_text()
    for source in sorted((ROOT / "kernels").glob("*/*.c*")):
        for arguments, name, definition in DEFINITION.findall(source.read_text()):
            if name != kernel:
                continue
            start = f"  const Variant<kernels::{arguments}> variant = "
            if "simple_variant" in definition:
                variant = f'{start}{{"mine", kernels::mine::run_simple, on_a_gpu}};\n'
                return copy_of(source.with_stem(f"{kernel}_simple"), kernel, variant)
            if kernel.startswith("group_norm"):
                variant = f'{start}{{"mine", kernels::mine::{kernel}_plain}};\n'
                return copy_of(source.with_name("group_norm_plain.cu"), kernel, variant)
            place = definition.count(".preferring(") + (kernel in NEVER_PACKED)
            variant = (
                f"  auto variant = kernels::mine::{kernel}.variants[{place}];\n"
                '  variant.name = "mine";\n'
            )
            body = (re.findall(r"\w+Body", definition) or ["the kernel's body"])[0]
            return f"// Edit {body}: docs/kernels.md says how a body runs.\n" + copy_of(
                source, kernel, variant
            )
    raise LookupError(f"no file defines {kernel}")
