"""Prints the images, subvolumes and snapshots that Ceph has, by its own libraries and without asking the manager."""
import json
import sys

import cephfs
import rados
import rbd

volumes, snapshots, everything = {}, [], []


def read_images(pool):
    names = rbd.RBD().list(pool)
    for name in names:
        everything.append(f"image {name}")
        try:
            with rbd.Image(pool, name, read_only=True) as image:
                volumes[name] = image.size()
                snapshots.extend(snapshot["name"] for snapshot in image.list_snaps())
        except rbd.ImageNotFound:
            pass
    # An image that was renamed meanwhile took its snapshots with it.
    if not set(rbd.RBD().list(pool)) <= set(names):
        read_images(pool)


def folders(fs, path):
    try:
        folder = fs.opendir(path)
    except cephfs.ObjectNotFound:
        return []
    entries = list(iter(lambda: fs.readdir(folder), None))
    fs.closedir(folder)
    return [entry.d_name.decode() for entry in entries if entry.is_dir() and not entry.d_name.startswith(b".")]


def read_subvolumes(fs):
    for name in folders(fs, "/volumes/csi"):
        everything.append(f"subvolume {name}")
        path = f"/volumes/csi/{name}"
        snapshots.extend(folders(fs, f"{path}/.snap"))
        # A removed subvolume that is kept for its snapshots has no data folder.
        for data in folders(fs, path):
            try:
                quota = int(fs.getxattr(f"{path}/{data}", "ceph.quota.max_bytes"))
            except (cephfs.NoData, cephfs.ObjectNotFound):
                quota = None
            volumes[name.rsplit("-", 1)[0]] = quota


with rados.Rados(conffile=sys.argv[1]) as cluster:
    with cluster.open_ioctx("rbd") as images:
        read_images(images)
    with cephfs.LibCephFS(rados_inst=cluster) as filesystem:
        read_subvolumes(filesystem)
print(json.dumps({"volumes": volumes, "snapshots": snapshots, "everything": everything}))
