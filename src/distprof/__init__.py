"""A tracer for PyTorch jobs: every Python and C call, with torch's events, on one timeline."""

from distprof.capture.marks import counter, instant, span, step

__all__ = ["Tracer", "counter", "instant", "span", "step"]
__version__ = "0.1.0"

# Every traced process imports this package before its program does, so it loads next to nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from distprof.tracer import Tracer
else:

    def __getattr__(name):
        if name != "Tracer":
            raise AttributeError(f"module 'distprof' has no attribute {name!r}")
        from distprof.tracer import Tracer

        return Tracer

    def __dir__():
        return [*__all__, "__version__"]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext distprof` calls."""
    from distprof.integrations import ipython

    ipython.register(shell)
