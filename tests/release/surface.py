"""The public names and their parameters, as a program sees them."""

import inspect

import ctensor as ct

HIDDEN_DUNDERS = {"__module__", "__doc__", "__slots__", "__annotations__", "__dict__"}


def public_names(owner):
    if inspect.ismodule(owner) and owner is not ct:
        return set(owner.__all__)
    inherited = dir(tuple) if inspect.isclass(owner) and issubclass(owner, tuple) else ()
    return {name for name in dir(owner) if name[0] != "_" and name not in inherited}


def owners(module=ct, path="ct", found=None):
    """Each public module and class of ours, under its shortest path."""
    found = {} if found is None else found
    found[path] = module
    members = {name: getattr(module, name) for name in sorted(public_names(module))}
    for name, member in members.items():
        is_ours = inspect.isclass(member) and member.__module__.startswith("ctensor")
        if is_ours and member not in found.values():
            found[f"{path}.{name}"] = member
    for name, member in members.items():
        if inspect.ismodule(member):
            owners(member, f"{path}.{name}", found)
    return found


def protocols(owner):
    """The special methods of a class, such as `__radd__` and `__dlpack__`."""
    names = set(dir(owner)) - set(dir(object)) - HIDDEN_DUNDERS if inspect.isclass(owner) else ()
    return {name for name in names if name[:2] == "__" and callable(getattr(owner, name))}


def members():
    """Everything public, by path."""
    return {
        f"{path}.{name}": getattr(owner, name)
        for path, owner in owners().items()
        for name in sorted(public_names(owner) | protocols(owner))
    }


def find(path):
    found = ct
    for name in path.split(".")[1:]:
        found = getattr(found, name)
    return found


def is_numpys(member):
    """Whether its parameters are those of the installed NumPy."""
    return (getattr(inspect.unwrap(member), "__module__", None) or "").startswith("numpy")


def parameters(member):
    """`[name, kind, default]` for each, or None where ctensor states none of its own."""
    if not callable(member) or is_numpys(member):
        return None
    try:
        signature = inspect.signature(member)
    except ValueError:
        return None
    return [[p.name, p.kind.name, default_of(p)] for p in signature.parameters.values()]


def default_of(parameter):
    """The repr of a plain default, "..." for any other, and None if the parameter is required."""
    if parameter.default is parameter.empty:
        return None
    is_plain = isinstance(parameter.default, int | float | str | tuple | None)
    return repr(parameter.default) if is_plain else "..."
