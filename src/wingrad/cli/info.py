"""`wingrad info`"""

from typing import Any

from wingrad.cli.common import Json, console, print_json

EXAMPLE = "Example: WINGRAD_ISA=avx2 wingrad info --json"


def info(as_json: Json = False) -> None:
    """Show the version, the processor, the kernels in use, the GPUs and the installed peers."""
    from wingrad.bench import describe_machine

    if as_json:
        print_json(**describe_machine())
    else:
        print_machine(describe_machine())


def print_machine(machine: dict[str, Any]) -> None:
    def listed(versions: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in versions.items())

    effect = "uses AVX-512 BF16" if machine["has_bfloat16_products"] else "has no effect on the CPU"
    rows = {
        "versions": listed(machine["versions"]),
        "processor": f"{machine['processor']} ({machine['system']})",
        "kernels": f"{machine['instruction_set']} (of {', '.join(machine['instruction_sets'])})",
        "products": "Winograd's inner product" if machine["inner_product"] else "plain",
        "bfloat16": f'the matmul precision "medium" {effect}',
        "threads": machine["threads"],
        "GPUs": ", ".join(machine["gpus"]) or "none",
        "peers": listed(machine["peers"]) or "none installed (`make peers` installs them)",
    }
    console().print("\n".join(f"{label:<10} {value}" for label, value in rows.items()))
