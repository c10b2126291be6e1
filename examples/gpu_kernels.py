"""Takes a policy through stock MLIR passes to PTX and to SPIR-V, and runs the SPIR-V with `wgpu`.

It needs `pip install 'malt-compiler[mlir]'`, and a Vulkan driver. Without a GPU, Debian's
`mesa-vulkan-drivers` has one that runs on the CPU. The PTX is only written to files.
"""

import importlib.util
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import wgpu

import malt

TOOLS = Path(importlib.util.find_spec("mlir").submodule_search_locations[0], "bin")

# Each `linalg` operation becomes a kernel, with a block of one thread for each element.
TO_GPU = """
    func.func(convert-linalg-to-parallel-loops, gpu-map-parallel-loops),
    convert-parallel-loops-to-gpu, lower-affine, canonicalize,
    gpu-launch-sink-index-computations, gpu-kernel-outlining, cse"""
TO_PTX = """
    nvvm-attach-target{chip=sm_90},
    gpu.module(convert-scf-to-cf, convert-gpu-to-nvvm, reconcile-unrealized-casts),
    gpu-module-to-binary{format=isa}"""
TO_SPIRV = """
    spirv-attach-target{ver=v1.0 caps=Shader exts=SPV_KHR_storage_buffer_storage_class},
    gpu.module(convert-math-to-spirv), convert-gpu-to-spirv,
    spirv.module(spirv-lower-abi-attrs, spirv-update-vce, spirv-webgpu-prepare)"""
ONE_THREAD = "spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 1, 1]>"


def policy(states, w, b):
    scores = np.exp(np.tanh(states @ w + b))
    return scores / scores.sum(axis=1, keepdims=True)


def after(passes, module):
    command = [TOOLS / "mlir-opt", f"--pass-pipeline=builtin.module({passes})"]
    return subprocess.check_output(command, input=module, text=True)


def ptx_of(module):
    """The text of each kernel. MLIR writes a character that needs an escape as two hex digits."""
    found = re.findall(r'assembly = "([^"]*)"', after(TO_PTX, module))
    return [re.sub(r"\\(\w\w)", lambda match: chr(int(match[1], 16)), code) for code in found]


def spirv_of(module):
    """The binary of each kernel, by the name of its `gpu.module`."""
    # No stock pass gives a kernel the size of its workgroup.
    sized = module.replace(" kernel attributes {", f" kernel attributes {{{ONE_THREAD}, ")
    found = re.finditer(r"(?ms)^  spirv\.module @__spv__(\w+) .*?^  }", after(TO_SPIRV, sized))
    command = [TOOLS / "mlir-translate", "--no-implicit-module", "--serialize-spirv"]
    return {each[1]: subprocess.check_output(command, input=each[0].encode()) for each in found}


def run_with_wgpu(module, shaders, arguments):
    """Do what `@kernel` does. With fixed sizes and no branch, it only allocates and launches."""
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    host = module.partition("gpu.module")[0]
    constants = dict(re.findall(r"(%\w+) = arith\.constant (\d+) : index", host))
    shapes = {
        name: tuple(map(int, sizes.split("x")))
        for name, sizes in re.findall(r"(%\w+) = memref\.alloca?\(\).* memref<(.*)xf32>", host)
    }
    buffers = {
        name: device.create_buffer(size=4 * math.prod(shape), usage=usage)
        for name, shape in shapes.items()
    }
    for number, array in enumerate(arguments):
        buffers[f"%arg{number}"] = device.create_buffer_with_data(data=array, usage=usage)

    encoder = device.create_command_encoder()
    launches = re.findall(r"launch_func +@(\w+)::@(\w+) blocks in \((.*?)\).*args\((.*)\)", host)
    for name, entry, grid, operands in launches:
        shader = device.create_shader_module(code=shaders[name])
        pipeline = device.create_compute_pipeline(
            layout="auto", compute={"module": shader, "entry_point": entry}
        )
        entries = [
            {"binding": number, "resource": {"buffer": buffers[operand]}}
            for number, operand in enumerate(re.findall(r"%\w+", operands))
        ]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        step = encoder.begin_compute_pass()
        step.set_pipeline(pipeline)
        step.set_bind_group(0, group)
        step.dispatch_workgroups(*(int(constants[size]) for size in grid.split(", ")))
        step.end()
    device.queue.submit([encoder.finish()])
    result = re.search(r"return (%\w+)", host)[1]
    data = device.queue.read_buffer(buffers[result])
    return np.frombuffer(data, np.float32).reshape(shapes[result])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    arguments = [random.normal(size=n).astype(np.float32) / 3 for n in [(64, 32), (32, 16), 16]]
    module = after(TO_GPU, malt.compile(policy).lower(*arguments).mlir_portable)

    kernels = ptx_of(module)
    for number, code in enumerate(kernels):
        Path(f"policy{number}.ptx").write_text(code)
    targets = {re.search(r"\.target (\w+)", code)[1] for code in kernels}
    print(f"wrote {len(kernels)} kernels of PTX for {', '.join(targets)}")

    found = run_with_wgpu(module, spirv_of(module), arguments)
    print("SPIR-V agrees with NumPy:", np.allclose(found, policy(*arguments), rtol=1e-4, atol=0))
