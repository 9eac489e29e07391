"""Numba mode: the loop IR as LLVM IR, compiled by llvmlite, which is Numba's JIT layer."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import llvmlite.binding as llvm

from tensorlib.link import machine_code
from tensorlib.link.native import NativeExecutable

if TYPE_CHECKING:
    from tensorlib.native.ir import Procedure


class NumbaExecutable(NativeExecutable):
    """A request compiled to machine code by llvmlite, in this process."""

    def toolchain(self) -> str:
        return machine_code.toolchain(self.target)

    def print(self, procedures: Sequence["Procedure"]) -> str:
        from tensorlib.native.llvm import to_llvm

        return to_llvm(procedures)

    def compile(self, source: str) -> bytes:
        # The loops are fused, vectorised and free of repeats already, so LLVM's usual pipeline
        # would find little in its time. A context of its own frees the types and constants after.
        machine = machine_code.generator(self.target)
        with llvm.parse_assembly(source, llvm.create_context()) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
            return machine_code.emit(module, machine)

    def load(self, code: bytes) -> Callable[[str], int]:
        return machine_code.load(code, self.target)
