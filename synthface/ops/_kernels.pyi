from collections.abc import Sequence

# Address, planes, height, width, low percentile, high percentile.
_Output = tuple[int, int, int, int, float, float]
# The addresses of packed values, scales and biases, and the width.
_Block = tuple[int, int, int, int]
_Settings = tuple[float, float, float, float, str]

cuda_problem: str | None

class _Device:
    @property
    def fused_sides(self) -> list[int]: ...
    @staticmethod
    def partial_sums(count: int, /) -> int: ...
    def spectrum(
        self,
        pixels: int,
        is_uint8: bool,
        channels: int,
        strides: Sequence[int],
        out: _Output,
        queue: int,
        /,
    ) -> None: ...
    def finish_spectrum(
        self, half: int, offsets: int, is_uint8: bool, out: _Output, queue: int, /
    ) -> None: ...
    def cmfl_forward(
        self,
        inputs: Sequence[int],
        count: int,
        is_double: bool,
        settings: _Settings,
        loss: int,
        partial_sums: int,
        queue: int,
        /,
    ) -> float: ...
    def cmfl_backward(
        self,
        inputs: Sequence[int],
        count: int,
        is_double: bool,
        settings: _Settings,
        gradients: Sequence[int],
        queue: int,
        /,
    ) -> float | None: ...

class Cpu(_Device):
    @property
    def name(self) -> str: ...
    @property
    def has_transformer(self) -> bool: ...
    def pack_block(self, matrices: int, weights: _Block, /) -> None: ...
    def block(
        self, weights: _Block, tokens: int, out: int, pictures: int, count: int, queue: int, /
    ) -> None: ...

class Cuda(_Device): ...

def supported_cpus() -> list[Cpu]: ...
