"""Who a process is, in the same terms whether a recording or a JSON trace says so."""

from typing import Literal, NamedTuple


class Role(NamedTuple):
    kind: Literal["rank", "worker", "other", "launcher"] = "other"
    rank: int = -1  # A worker has its rank's.
    attempt: int = 0
    world_size: int = 0

    @property
    def order(self) -> tuple[bool, bool, int, int, bool]:
        return self.kind == "launcher", self.rank < 0, self.rank, self.attempt, self.kind != "rank"


class TorchThreads(NamedTuple):
    """How many an operator uses, and the CPU cores that they may run on."""

    threads: int
    cores: int
    first_core: int


class Identity(NamedTuple):
    name: str
    description: str  # Without its rank.
    role: Role
    host: str = ""
    pid: int = -1
    loader_worker: int | None = (
        None  # Its number if it is a DataLoader's, or -1 if that is unknown.
    )
    torch_threads: TorchThreads | None = None
