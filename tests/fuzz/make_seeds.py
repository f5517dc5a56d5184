"""Writes valid inputs for the fuzzer NAME to start from: make_seeds.py NAME FOLDER.

Each NAME_fuzzer.cpp says how it reads an input. Only the standard library is needed.
"""

import gzip
import io
import json
import math
import pathlib
import struct
import sys
import tarfile
import zipfile


def numbers(code, count, order="<"):
    values = [i % 2 if code == "?" else i % 3 for i in range(count)]
    return struct.pack(f"{order}{count}{code}", *values)


def with_options(files):
    return [bytes([options]) + file for file in files for options in (0, 1, 0b1111011)]


def safetensors():
    for dtype, size in [("F64", 8), ("F32", 4), ("F16", 2), ("BF16", 2), ("I8", 1)]:
        header = json.dumps(
            {
                "__metadata__": {"format": "pt"},
                "a": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * size]},
                "b": {"dtype": "F32", "shape": [], "data_offsets": [6 * size, 6 * size + 4]},
            }
        ).encode()
        data = bytes(range(6 * size + 4))
        yield b"\0" + struct.pack("<Q", len(header)) + header + data
        yield b"\1" + header + b"|||" + data
    yield b'\1{/* c */ "a": [-Infinity, "\\u00e9"] // c\n}'


def npy(descr, code, shape, fortran=False):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    data = numbers(code, math.prod(shape), descr[0].replace("|", "<"))
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def npz(method, **arrays):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, array in arrays.items():
            archive.writestr(name + ".npy", array)
    return file.getvalue()


def numpy():
    types = {"|u1": "B", "|b1": "?", ">u2": "H", "<i8": "q", "<f2": "e", "<f4": "f", ">f8": "d"}
    files = [
        npy(descr, code, shape, fortran)
        for descr, code in types.items()
        for shape, fortran in [((2, 5, 5), False), ((2, 3, 5, 6), True), ((1, 5, 6, 1), False)]
    ]
    images, labels = npy("|u1", "B", (2, 5, 5)), npy("<i4", "i", (2,))
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        files.append(npz(method, arr_0=images, arr_1=labels))
        files.append(npz(method, x_train=images, y_train=labels, x_test=images, y_test=labels))
    return with_options(files)


def idx():
    def file(kind, code, *shape):
        header = struct.pack(f">2x2B{len(shape)}I", kind, len(shape), *shape)
        return header + numbers(code, math.prod(shape), ">")

    files = []
    for kind, code in {8: "B", 9: "b", 11: "h", 12: "i", 13: "f", 14: "d"}.items():
        pair = [file(kind, code, 2, 5, 5), file(kind, code, 2)]
        files += [file(kind, code, 1, 5, 5, 3), b"|||".join(pair * 2)]
        files.append(b"|||".join(map(gzip.compress, pair)))
    return with_options(files)


def cifar():
    for top_bit, classes, labels in (0, 10, b"\7"), (128, 100, b"\3\x42"):
        names = "".join(f"c{i}\n" for i in range(classes)).encode()
        record = labels + numbers("B", 3072)
        for options in 0, 0b1101001:
            for parts in [names, record * 2, record], [b"", record]:
                yield bytes([top_bit | options]) + b"|||".join(parts)


TABLES = {
    "metadata.csv": b'sep=;\nfile_name;label;kind\r\n"train/a/1.pgm";cat;1.0\ntest/a/1.pgm;b;2\n',
    "metadata.jsonl": b'{"file_name": "train/a/1.pgm", "label": 3, "kind": "x"}\n',
    "dataset.json": b'{"labels": [["train/a/1.pgm", 1], ["test/a/1.pgm", 0]]}',
}


def metadata():
    images = b"train/a/1.pgm\ntest/a/1.pgm\n"
    files = [images + name.encode() + b"|||" + text for name, text in TABLES.items()]
    files.append(images + b"metadata.csv|||" + TABLES["metadata.csv"].decode().encode("utf-16"))
    files.append(images + b"train/a/1.cls\ntest/a/1.json|||" + b'{"kind": 1}')
    files.append(images + b'metadata.csv|||Title\n\nFile Name|Label\nTRAIN\\a\\1.pgm|"0""1"\n')
    files.append(b"x/seg_train/seg_train/a/1.png\nx/seg_test/b/1.png\nx/dev/a/2.png")
    return with_options(files)


def tar(members):
    """A member that is text is a link: a hard one if it starts with "=", or else a symbolic one."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as out:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type = tarfile.LNKTYPE if content.startswith("=") else tarfile.SYMTYPE
                member.linkname, content = content.lstrip("="), b""
            member.size = len(content)
            out.addfile(member, io.BytesIO(content))
        length = out.offset + 1024
    return file.getvalue()[:length]


def archive():
    image = b"P5 2 1 255\n\1\2"
    images = dict.fromkeys(["train/a/1.pgm", "test/a/1.pgm"], image)
    sets = [images | {name: text} for name, text in TABLES.items()]
    sets.append({"x/a.npy": npy("|u1", "B", (2, 5, 5))})
    sets.append({"é\\1.pgm": image, "run/options.toml": b"", "run/checkpoints/1.pgm": image})
    shard = tar({"0.pgm": image, "0.cls": b"1"})
    sets.append({"x-train-000.tar": shard, "x-val-000.tar": shard})
    files = [tar(images | {"train/b": "../test/a", "train/a/2.pgm": "=test/a/1.pgm"})]
    for members in sets:
        zipped = io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as out:
            for name, content in members.items():
                out.writestr(name, content)
        files += [zipped.getvalue(), tar(members), gzip.compress(tar(members))]
    return with_options(files) + [b"\4" + file for file in files]


def tree():
    yield b"train/a/1.pgm\ntrain/b>../.x\n.x/1.pgm\nval/1.pgm\ntest/a/2.pgm>../../.x/1.pgm"
    yield b"x/1.pgm\nx/2.pgm\n.m=file_name,label~1.pgm,a~2.pgm,b\nx/metadata.csv>../.m"
    yield b"1.pgm\n1.cls=3\nrun/options.toml=\nrun/checkpoints/2.pgm\nloop>loop\n\xc3\xa9/up>.."


def config():
    unet = {
        "_class_name": "UNet2DModel",
        "sample_size": [8, 16],
        "in_channels": 1,
        "out_channels": 2,
        "block_out_channels": [8, 16],
        "layers_per_block": 1,
        "center_input_sample": False,
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
        "downsample_type": "resnet",
        "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
        "upsample_type": "conv",
        "mid_block_type": "UNetMidBlock2D",
        "mid_block_scale_factor": 1,
        "add_attention": True,
        "attention_head_dim": 4,
        "norm_num_groups": 4,
        "attn_norm_num_groups": 2,
        "norm_eps": 1e-5,
        "time_embedding_dim": 12,
        "freq_shift": 1,
        "flip_sin_to_cos": False,
        "act_fn": "silu",
        "resnet_time_scale_shift": "scale_shift",
        "num_class_embeds": 3,
        "downsample_padding": 0,
        "dropout": 0.1,
        "class_embed_type": None,
        "time_embedding_type": "positional",
    }
    scheduler = {
        "_class_name": "DDIMScheduler",
        "num_train_timesteps": 3,
        "beta_start": 0.1,
        "beta_end": 0.9,
        "prediction_type": "v_prediction",
        "rescale_betas_zero_snr": True,
        "variance_type": "learned_range",
        "timestep_spacing": "trailing",
        "steps_offset": 1,
        "clip_sample": True,
        "clip_sample_range": 1.0,
        "set_alpha_to_one": False,
        "thresholding": True,
        "dynamic_thresholding_ratio": 0.9,
        "sample_max_value": 2,
    }
    configs = [{}, unet, scheduler | {"trained_betas": [0.1, 0.5, 0.9]}]
    for name in "linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid":
        configs.append(scheduler | {"beta_schedule": name})
    for name in "DPMSolverMultistep", "HeunDiscrete":
        configs.append(scheduler | {"_class_name": name + "Scheduler", "beta_schedule": "exp"})
        configs.append(scheduler | {"_class_name": name + "Scheduler", "variance_type": None})
    configs += [{key: value} for key, value in (unet | scheduler).items()]
    return [json.dumps(one).encode() for one in configs]


if __name__ == "__main__":
    name, folder = sys.argv[1], pathlib.Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(globals()[name]()):
        (folder / f"seed-{number}").write_bytes(seed)
