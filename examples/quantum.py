"""A small quantum dialect, two passes over it, and a repeat-until-success loop around its gates.

python examples/quantum.py
malt build examples/quantum.py:rotate --arg i64 -o rotate && ./rotate 1
"""

import jax
import numpy as np
from mlir import ir
from mlir.dialects import arith, func

import malt
from malt.extend import Dialect, Primitive

QUANTUM = Dialect("""
irdl.dialect @quantum {
  irdl.operation @gate {
    %state = irdl.is memref<?xcomplex<f64>>
    %mask = irdl.is i64
    %name = irdl.base "#builtin.string"
    irdl.operands(state: %state, target: %mask, controls: %mask)
    irdl.attributes {"name" = %name}
  }
  irdl.operation @measure {
    %state = irdl.is memref<?xcomplex<f64>>
    %mask = irdl.is i64
    %real = irdl.is f64
    %bit = irdl.is i1
    irdl.operands(state: %state, target: %mask, draw: %real)
    irdl.results(outcome: %bit)
  }
}""")
STATE = "memref<?xcomplex<f64>>"
MATRICES = {
    "h": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "x": np.array([[0, 1], [1, 0]]),
    "s": np.diag([1, 1j]),
    "s_inverse": np.diag([1, -1j]),
}


# The primitives. Qubits are given to them as masks of the state's index.


def write_gate(mlir, state, target, controls, name):
    state = mlir.value(f"memref.cast {state} : {state.type} to {STATE}")
    operands = f"({state}, {target}, {controls})"
    mlir.line(f'"quantum.gate"{operands} {{name = "{name}"}} : ({STATE}, i64, i64) -> ()')


def write_measure(mlir, state, target, draw):
    state = mlir.value(f"memref.cast {state} : {state.type} to {STATE}")
    return mlir.value(f'"quantum.measure"({state}, {target}, {draw}) : ({STATE}, i64, f64) -> i1')


gate_p = Primitive("gate", lambda *_, name: None, write_gate, writes=[0], dialect=QUANTUM)
measure_p = Primitive("measure", lambda *_: bool, write_measure, writes=[0], dialect=QUANTUM)


def gate(name, state, qubit, *controls):
    gate_p(state, 1 << qubit, sum(1 << each for each in controls), name=name)


def measure(state, qubit, draw):
    return measure_p(state, 1 << qubit, draw)


# The passes.


def operations(module, *names):
    found = []

    def visit(operation):
        found.extend([operation] * (operation.name in names))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def cancel_inverses(module):
    """Remove each gate that the next one undoes. It follows `cse`, so equal operands are one."""

    def matrix(operation):
        return MATRICES[operation.attributes["name"].value]

    for block in {each.block for each in operations(module, "quantum.gate")}:
        run = []
        for operation in [each.operation for each in block.operations]:
            if operation.name != "quantum.gate":
                run.clear()
            elif (
                run
                and list(run[-1].operands) == list(operation.operands)
                and np.allclose(matrix(operation) @ matrix(run[-1]), np.eye(2))
            ):
                run.pop().erase()
                operation.erase()
            else:
                run.append(operation)


SIMULATOR = """
!c = complex<f64>
!state = memref<?x!c>
func.func private @apply(%state: !state, %target: i64, %controls: i64,
                         %a: !c, %b: !c, %c: !c, %d: !c) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %size = memref.dim %state, %zero : !state
  %bit = arith.index_cast %target : i64 to index
  %needed = arith.index_cast %controls : i64 to index
  %mask = arith.ori %bit, %needed : index
  scf.for %i = %zero to %size step %one {
    %seen = arith.andi %i, %mask : index
    %is_low = arith.cmpi eq, %seen, %needed : index
    scf.if %is_low {
      %j = arith.ori %i, %bit : index
      %u = memref.load %state[%i] : !state
      %v = memref.load %state[%j] : !state
      %au = complex.mul %a, %u : !c
      %bv = complex.mul %b, %v : !c
      %cu = complex.mul %c, %u : !c
      %dv = complex.mul %d, %v : !c
      %low = complex.add %au, %bv : !c
      %high = complex.add %cu, %dv : !c
      memref.store %low, %state[%i] : !state
      memref.store %high, %state[%j] : !state
    }
  }
  return
}
func.func private @collapse(%state: !state, %target: i64, %draw: f64) -> i1 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %none = arith.constant 0.0 : f64
  %all = arith.constant 1.0 : f64
  %size = memref.dim %state, %zero : !state
  %bit = arith.index_cast %target : i64 to index
  %chance = scf.for %i = %zero to %size step %one iter_args(%sum = %none) -> f64 {
    %seen = arith.andi %i, %bit : index
    %is_set = arith.cmpi ne, %seen, %zero : index
    %u = memref.load %state[%i] : !state
    %length = complex.abs %u : !c
    %square = arith.mulf %length, %length : f64
    %term = arith.select %is_set, %square, %none : f64
    %next = arith.addf %sum, %term : f64
    scf.yield %next : f64
  }
  %outcome = arith.cmpf olt, %draw, %chance : f64
  %rest = arith.subf %all, %chance : f64
  %kept = arith.select %outcome, %chance, %rest : f64
  %root = math.sqrt %kept : f64
  %scale = arith.divf %all, %root : f64
  %low = arith.select %outcome, %none, %scale : f64
  %high = arith.select %outcome, %scale, %none : f64
  %a = complex.create %low, %none : !c
  %b = complex.create %none, %none : !c
  %d = complex.create %high, %none : !c
  %no_controls = arith.constant 0 : i64
  func.call @apply(%state, %target, %no_controls, %a, %b, %b, %d)
      : (!state, i64, i64, !c, !c, !c, !c) -> ()
  return %outcome : i1
}"""


def to_state_vector(module):
    """Replace each of the dialect's operations with a call of the simulator."""

    def constant(z):
        real = ir.F64Type.get()
        parts = [arith.constant(real, float(part)) for part in (z.real, z.imag)]
        return ir.Operation.create("complex.create", [ir.ComplexType.get(real)], parts).result

    simulator = ir.Module.parse(SIMULATOR)
    for function in simulator.body.operations:
        function.clone(ir.InsertionPoint(module.body))
    for operation in operations(module, "quantum.gate", "quantum.measure"):
        with ir.InsertionPoint(operation), operation.location:
            if operation.name == "quantum.gate":
                entries = map(constant, MATRICES[operation.attributes["name"].value].flat)
                func.CallOp([], "apply", [*operation.operands, *entries])
            else:
                call = func.CallOp([operation.result.type], "collapse", list(operation.operands))
                operation.result.replace_all_uses_with(call.result)
        operation.erase()


# A program.


def conjugated(name, state, qubit, *controls):
    gate("h", state, qubit)
    gate(name, state, qubit, *controls)
    gate("h", state, qubit)


@malt.compile(passes=["cse", cancel_inverses, to_state_vector])
def rotate(seed):
    """Turn qubit 0 about the X axis by arccos(3/5). Each try succeeds with probability 5/8."""
    state = np.zeros(8, complex)
    state[0] = 1
    key, tries, helpers = jax.random.key(seed), 0, (1, 2)
    while True:
        tries += 1
        for qubit in helpers:
            gate("h", state, qubit)
        conjugated("x", state, 0, *helpers)
        conjugated("s", state, 0)
        conjugated("x", state, 0, *helpers)
        has_failed = False
        for qubit in helpers:
            gate("h", state, qubit)
            key, fresh = jax.random.split(key)
            if measure(state, qubit, jax.random.uniform(fresh)):
                gate("x", state, qubit)
                has_failed = True
        if not has_failed:
            return tries, np.abs(state[:2]) ** 2
        gate("x", state, 0)


if __name__ == "__main__":
    runs = [rotate(seed) for seed in range(10_000)]
    print("probabilities:", runs[0][1].round(6))
    print(f"mean number of tries: {np.mean([tries for tries, _ in runs]):.1f}")
