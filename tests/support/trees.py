"""Makes and compares directory trees."""

import os


def read_tree(root):
    """Maps each path under `root` to its bytes and whether it is executable, or to None."""
    return {
        str(path.relative_to(root)): None
        if path.is_dir()
        else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for path in root.rglob("*")
    }


def make_tree(root, random, depth=2):
    """Fills `root` with awkward names, empty and executable files, and empty directories."""
    root.mkdir()
    for name in random.sample(["a", "a.b", "b c", "-x", "..y", "größe", "line\nbreak"], 4):
        if depth > 0 and random.random() < 0.4:
            make_tree(root / name, random, depth - 1)
        elif random.random() < 0.15:
            (root / name).mkdir()
        else:
            (root / name).write_bytes(random.randbytes(random.choice([0, 1, 5000, 2**20 + 1])))
            os.chmod(root / name, random.choice([0o644, 0o755]))
    return root
