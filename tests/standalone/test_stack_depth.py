"""The stack that is read from assembly, for frames whose sizes the test chooses."""

import pytest

from malt.runtime import llvm
from malt.standalone.stack_depth import deepest_stack
from malt.standalone.targets import platform_of

TARGETS = [
    "thumbv6m-none-eabi",
    "thumbv7em-none-eabihf",
    "riscv32i-none-elf",
    "riscv32imafdc-none-elf",
    "wasm32-freestanding",
]
SLACK = 32
"""For the registers that one of these functions saves, and for padding."""


def function(name, size, *calls, alignment=8):
    body = "".join(f"  call void {callee}(ptr %room)\n" for callee in ("@outside", *calls))
    return (
        f"define void @{name}(ptr %given) noinline nounwind {{\n"
        f"  %room = alloca [{size} x i8], align {alignment}\n{body}  ret void\n}}\n"
    )


def depth(target, *functions):
    machine = platform_of(target, None).target
    module = llvm.Module("declare void @outside(ptr)\n" + "".join(functions), machine, 2)
    return deepest_stack(module.assembly(), "root", machine)


@pytest.mark.parametrize("target", TARGETS)
def test_frames_of_every_size(target):
    for size in (8, 600, 2040, 3000, 4096, 6152, 70_000, 3_000_008):
        assert size <= depth(target, function("root", size)) <= size + SLACK


@pytest.mark.parametrize("target", TARGETS)
def test_a_frame_that_is_aligned_beyond_the_stack(target):
    assert 256 + 240 <= depth(target, function("root", 256, alignment=256)) <= 768 + SLACK


@pytest.mark.parametrize("target", TARGETS)
def test_the_deepest_chain_counts_and_a_recursion_counts_once(target):
    functions = [
        function("root", 1000, "@wide", "@deep"),
        function("wide", 3000),
        function("deep", 2000, "@deeper"),
        function("deeper", 2000, "@deep", "@deeper"),
        function("unused", 9000),
    ]
    assert 5000 <= depth(target, *functions) <= 5000 + 3 * SLACK


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_through_a_pointer(target):
    root = """define void @root() nounwind {
      call void @through(ptr @pointed_to)
      ret void
    }
    """
    functions = [root, function("through", 1000, "%given"), function("pointed_to", 2000)]
    functions.append(function("unused", 9000))
    assert 3000 <= depth(target, *functions) <= 3000 + 3 * SLACK
