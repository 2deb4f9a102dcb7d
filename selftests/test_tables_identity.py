# SPDX-License-Identifier: GPL-2.0
"""A table belongs to one file, even where another has the same device, inode, size and times."""

import shutil

import pytest

from harness import scenes
from harness.steps import LARGE, SMALL, Script, library
from testbed import apt, kernels
from testbed.process import run

pytestmark = [pytest.mark.model, pytest.mark.on("6.12/skylake")]
# The debug kernel has none of these file systems.
DEBIAN_KERNELS = pytest.mark.kernels(*kernels.STOCK)

# A package, and shell text that makes the image $1 from the directory $0, with fixed times.
MAKERS = {
    "squashfs": ("squashfs-tools", "mksquashfs $0 $1 -all-time 1"),
    "erofs": ("erofs-utils", "mkfs.erofs -T1 $1 $0"),
    "ext4": ("e2fsprogs", "mkfs.ext4 -d $0 $1 1M && for time in ctime mtime; do "
                          'debugfs -w -R "set_inode_field library $time @1" $1; done'),
    "btrfs": ("btrfs-progs", "truncate -s 16M $1 && mkfs.btrfs --mixed --rootdir $0 $1"),
}


def images(machine, kind, *frame_sizes):
    """For each size, an image in the machine's memory whose one file is named "library"."""
    package, maker = MAKERS[kind]
    apt.install(package)
    made = []
    for words in frame_sizes:
        tree = machine.new_file("tree")
        tree.mkdir()
        shutil.copy(library(machine, words), tree / "library")
        made.append(machine.new_file(kind))
        run("sh", "-c", f"PATH=$PATH:/usr/sbin; {maker}", tree, made[-1])
    directory = scenes.local_copy(machine, *made)
    machine.run(f"modprobe -a loop {kind}")
    return [directory / image.name for image in made]


def mount_point(machine):
    place = machine.new_file("mount")
    place.mkdir()
    machine.defer(f"! mountpoint -q {place} || umount --lazy {place}")
    return place


@DEBIAN_KERNELS
@pytest.mark.parametrize("kind, overlaid", [("squashfs", False), ("erofs", False), ("ext4", False),
                                            ("squashfs", True)],
                         ids=["squashfs", "erofs", "ext4", "overlay"])
@pytest.mark.slow
def test_a_rebuilt_image_on_the_same_loop_device(machine, kind, overlaid):
    machine.load(code=False)
    assert library(machine, SMALL).stat().st_size == library(machine, LARGE).stat().st_size
    built = images(machine, kind, SMALL, LARGE)
    lower, empty, merged = (mount_point(machine) for _ in range(3))
    places = [merged, lower] if overlaid else [lower]
    script = Script(machine)
    for image in built:
        script.do("shell", f"mount -t {kind} -o loop,ro {image} {lower}")
        if overlaid:
            script.do("shell", f"mount -t overlay -o lowerdir={lower}:{empty} none {merged}")
        script.do("mmap", places[0] / "library")
        script.await_loads()
        script.sample(image.name)
        script.do("munmap", "shell", f"umount {' '.join(map(str, places))}")
    script.run()


@DEBIAN_KERNELS
@pytest.mark.slow
def test_subvolumes_repeat_inode_numbers(machine):
    machine.load(code=False)
    [image] = images(machine, "btrfs", SMALL)
    place = mount_point(machine)
    machine.run(f"mount -t btrfs -o loop {image} {place}")
    code, data = place / "code/file", place / "data/file"
    script = Script(machine)
    script.do("subvolume", place, "code", "subvolume", place, "data")
    script.do("shell", f"cp {library(machine)} {code} && cp {library(machine)} {data} && "
                       f"[ $(stat -c %i {code}) = $(stat -c %i {data}) ]")
    script.do("mmap", code)
    script.await_loads()
    script.sample("at first")
    script.do("store", library(machine, LARGE), data)
    script.sample("the other file has been mapped for writing")
    script.do("slot", 1, "mmap", data)
    script.await_loads()
    script.sample("the other file")
    script.run()


def test_a_copy_up_leaves_the_old_mapping_its_table(machine):
    machine.load(code=False)
    lower = scenes.local_copy(machine, library(machine))
    layer, merged = scenes.local_copy(machine, library(machine)), mount_point(machine)
    machine.run(f"mkdir {layer}/upper {layer}/work && mount -t overlay none {merged} "
                f"-o lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work")
    file = merged / "tables_library"
    script = Script(machine)
    script.do("mmap", file)
    script.sample("at first")
    script.do("rewrite", library(machine, LARGE), file, "slot", 1, "mmap", file)
    script.sample("the upper file")
    script.do("slot", 0)
    script.sample("the lower file")
    script.run()


@pytest.mark.matrix
def test_a_process_does_not_get_the_tables_of_a_dead_one(machine):
    """Not even if the hook on the end of an address space never fires, as after inlining."""
    module, image = machine.new_file("lbr_callstack.ko"), machine.module.read_bytes()
    assert b"exit_mmap\0" in image
    module.write_bytes(image.replace(b"exit_mmap\0", b"ksys_sync\0"))
    machine.run(f"insmod {module} code=0")
    script = Script(machine)
    # The later children are likely to get the memory of the earlier ones' mm_struct.
    script.do("mmap", library(machine, SMALL))
    script.await_loads()
    script.do(*["spawn"] * 20, "mmap", library(machine, LARGE))
    script.await_loads()
    for generation in range(5):
        script.do("fork")
        script.sample(f"child {generation}")
    script.run(inherit=True)
