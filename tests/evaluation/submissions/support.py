"""Writes directory trees of submissions, in which each file names its owner."""

import io
import tarfile
import zipfile


def create_script(owner):
    return f"@sio.on('telemetry')\ndef telemetry(sid, data): pass\nOWNER = '{owner}'\n"


def create_repository(owner):
    return {"drive.py": create_script(owner), "model.h5": owner}


def flatten_tree(entries, prefix=""):
    """Yield the path and content of each entry. A nested dict is a directory, or an archive if its name says so."""
    for name, value in entries.items():
        if not isinstance(value, dict):
            yield prefix + name, value if isinstance(value, bytes) else value.encode()
        elif name.endswith((".zip", ".tar.gz")):
            yield prefix + name, pack_tree(value, name)
        else:
            yield f"{prefix}{name}/", b""
            yield from flatten_tree(value, f"{prefix}{name}/")


def pack_tree(entries, archive_name):
    buffer = io.BytesIO()
    if archive_name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in flatten_tree(entries):
                archive.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in flatten_tree(entries):
            member = tarfile.TarInfo(name)
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_tree(parent, entries, name="spring"):
    for relative_path, content in flatten_tree({name: entries}):
        if relative_path.endswith("/"):
            (parent / relative_path).mkdir()
        else:
            (parent / relative_path).write_bytes(content)
    return parent / name
