"""Area-weighted vertex normals of a mesh in a Wavefront OBJ file."""

import argparse
import itertools
import math
from pathlib import Path

import numpy as np

import ctensor as ct


def read_vertex(fields: list[str]) -> list[float]:
    vertex = [float(field) for field in fields[:3]]
    if len(vertex) < 3 or not all(map(math.isfinite, vertex)):
        raise ValueError("a vertex needs 3 finite coordinates")
    return vertex


def read_face(fields: list[str], vertices_so_far: int) -> list[tuple[int, int, int]]:
    """A polygon as a fan of triangles. OBJ counts from 1, or back from the latest vertex."""
    numbers = [int(field.partition("/")[0]) for field in fields]
    if len(numbers) < 3:
        raise ValueError("a face needs at least 3 vertices")
    if bad := [number for number in numbers if not 1 <= abs(number) <= vertices_so_far]:
        raise ValueError(f"there is no vertex {bad[0]} among the {vertices_so_far} read so far")
    first, *others = (n - 1 if n > 0 else vertices_so_far + n for n in numbers)
    return [(first, *pair) for pair in itertools.pairwise(others)]


def read_obj(path: Path) -> tuple[np.ndarray, np.ndarray]:
    vertices, triangles, continued = [], [], ""
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        line = f"{continued} {line.partition('#')[0].strip()}"
        if line.endswith("\\"):
            continued = line[:-1]
            continue
        continued, (kind, *fields) = "", line.lower().split() or [""]
        try:
            if kind == "v":
                vertices.append(read_vertex(fields))
            elif kind == "f":
                triangles += read_face(fields, len(vertices))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if continued:
        raise ValueError("the file ends in the middle of a line")
    if not triangles:
        raise ValueError("there are no faces; is it an OBJ file?")
    return np.array(vertices), np.array(triangles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path)
    path = parser.parse_args().mesh
    try:
        vertices, faces = read_obj(path)
    except (OSError, ValueError) as error:
        parser.error(f"{path}: {error}")

    # A cross product's length is twice its triangle's area, which is the weight we want.
    a, b, c = np.asarray(ct.take(vertices, faces.T, axis=0))
    face_normals = np.cross(b - a, c - a)
    sums = np.zeros_like(vertices)
    ct.scatter_into(sums, faces, face_normals[:, None])  # each face adds to its three vertices
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    normals = sums / np.where(lengths, lengths, 1)
    degree = np.asarray(ct.aggregate(faces, op="count", size=len(vertices)))

    expected = np.zeros_like(vertices)
    corners = vertices[faces]
    edges = corners[:, 1:] - corners[:, :1]
    np.add.at(expected, faces, np.cross(edges[:, 0], edges[:, 1])[:, None])
    np.testing.assert_allclose(sums, expected, rtol=0, atol=1e-10 * np.abs(face_normals).max())
    np.testing.assert_array_equal(degree, np.bincount(faces.ravel(), minlength=len(vertices)))

    print(f"{len(vertices):,} vertices ({(degree == 0).sum():,} unused), {len(faces):,} triangles")
    print(f"area {np.linalg.norm(face_normals, axis=1).sum() / 2:.9g}")
    print(f"at most {degree.max()} triangles at a vertex")
    print(f"normal of vertex {faces[0, 0] + 1}: {normals[faces[0, 0]].round(6).tolist()}")
    print(f"agrees with NumPy: largest difference {np.abs(sums - expected).max():.1e}")


if __name__ == "__main__":
    main()
