"""Side-channel leakage evaluation with verdicts that can be defended.

    import sidelight as sl
    result = sl.evaluate(traces, labels=labels)
    result.verdict
    result.save("report.html")

Each job takes arrays or files, and the command's flags as keywords.
"""

# The names load on first use, so that the command does not wait for NumPy.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from sidelight._names import *

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") and name not in ("__all__", "__version__"):
            raise AttributeError(f"module 'sidelight' has no attribute {name!r}")
        from importlib import import_module

        if name in ("keras", "torch"):
            return import_module(f"sidelight.{name}")
        names = import_module("sidelight._names")
        globals().update({own: getattr(names, own) for own in names.__all__})
        globals().update(__all__=names.__all__, __version__=import_module("sidelight._core").VERSION)
        if name not in globals():
            raise AttributeError(f"module 'sidelight' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__getattr__("__all__"))
