"""Warm up every stage while an image is built, which compiles the kernels and proves the installation."""

from importlib import import_module

from neurorad.preprocessing import networks
from neurorad.segmentation.aal import aal_files
from neurorad.settings import STAGES, Settings

if __name__ == "__main__":
    aal_files()
    for stage in STAGES:
        import_module(f"neurorad.{stage}.service").Service(Settings(device="cpu")).warm_up()
    networks.warm_up()
