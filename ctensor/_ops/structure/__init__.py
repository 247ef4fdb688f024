"""Creation, shapes, conversion and printing."""

__all__: list[str] = []
