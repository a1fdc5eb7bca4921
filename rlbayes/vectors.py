"""A Numba compiler that lets loops use the processor's widest vectors.

Left alone, LLVM stops at 256 bits on Intel processors that have 512. The hint is set on single
functions, so other people's Numba code is not affected. Other processors ignore it.
"""

from typing import Any

from numba.core import compiler, compiler_machinery, lowering, typed_passes


class _Lower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        # llvmlite's own `add` takes only the attributes on its list.
        set.add(self.builder.function.attributes, '"prefer-vector-width"="512"')


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "rlbayes_wide_lowering"
    lowering_class = _Lower


class WideCompiler(compiler.Compiler):
    """Pass it to `numba.njit` as `pipeline_class`."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, name)
            for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
