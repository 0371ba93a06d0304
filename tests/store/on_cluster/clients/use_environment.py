"""Uses what is hardest to serve in an environment with PyTorch, h5py and OpenCV."""

import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch


def check_paths(prefix):
    assert (sys.prefix, Path(sys.executable).parent) == (prefix, Path(prefix, "bin"))
    assert all(module.__file__.startswith(f"{prefix}/lib/") for module in (cv2, h5py, torch._C))
    mapped = Path("/proc/self/maps").read_text()
    assert "libtorch_cpu.so" in mapped
    assert f" {prefix}/" not in mapped


def share_through_files(_):
    torch.multiprocessing.set_sharing_strategy("file_system")


def check_loader():
    share_through_files(None)
    loader = torch.utils.data.DataLoader(
        torch.arange(64.0),
        batch_size=8,
        num_workers=2,
        multiprocessing_context="spawn",
        worker_init_fn=share_through_files,
    )
    assert sum(batch.sum() for batch in loader) == 2016
    assert (torch.ones(200, 200) @ torch.ones(200, 200)).mean() == 200


def check_formats():
    image = np.arange(48, dtype="u1").reshape(4, 4, 3)
    assert (cv2.imdecode(cv2.imencode(".png", image)[1], cv2.IMREAD_COLOR) == image).all()
    with tempfile.TemporaryDirectory() as folder, h5py.File(f"{folder}/a.h5", "w") as file:
        assert (file.create_dataset("image", data=image, compression="gzip")[:] == image).all()


def check_certificates(prefix):
    bundles = [*Path(prefix).glob("lib/*/site-packages/certifi/cacert.pem")]
    if Path(prefix, "conda-meta").is_dir():
        bundles.append(Path(ssl.get_default_verify_paths().openssl_cafile))
    assert bundles
    for bundle in bundles:
        assert bundle.is_relative_to(prefix)
        assert ssl.create_default_context(cafile=bundle).cert_store_stats()["x509_ca"] > 100


def check_console_script(prefix):
    assert f" from {prefix}/" in subprocess.check_output(["pip", "--version"], text=True)


if __name__ == "__main__":
    check_paths(sys.argv[1])
    check_loader()
    check_formats()
    check_certificates(sys.argv[1])
    check_console_script(sys.argv[1])
    print("passed")
