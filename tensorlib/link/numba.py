"""Numba mode: the loop IR as LLVM IR, compiled by llvmlite, which is Numba's JIT layer."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tensorlib.link.native import NativeExecutable
from tensorlib.native.ir import Function
from tensorlib.native.llvm import to_llvm
from tensorlib.native.target import Target


@cache
def _processor(target: Target) -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if not target.features:
        return "", ""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine(target: Target) -> Any:
    cpu, features = _processor(target)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=cpu, features=features, opt=1, reloc="pic", codemodel="small", jit=True
    )


class NumbaExecutable(NativeExecutable):
    def toolchain(self) -> str:
        return f"llvmlite {llvmlite.__version__} {_processor(self.target)}"

    def print(self, functions: Sequence[Function]) -> str:
        return to_llvm(functions)

    def compile(self, source: str) -> bytes:
        # The loops are fused, vectorised and free of repeats already, so LLVM's usual pipeline
        # would find little in its time. A context of its own frees the types and constants after.
        machine = _machine(self.target)
        with llvm.parse_assembly(source, llvm.create_context()) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
            return machine.emit_object(module)

    def load(self, code: bytes) -> Callable[[str], int]:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(self.target))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine.get_function_address
