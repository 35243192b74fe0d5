from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
EXTRAS = {
    "towers": ["transformers>=4.56", "sentencepiece", "protobuf"],
    "h5": ["h5py"],
    "las": ["laspy[lazrs]>=2.5"],
    "e57": ["pye57>=0.4.15"],
    "draco": ["DracoPy>=2"],
    "usd": ["usd-core"],
    "exr": ["OpenEXR>=3.4"],
    "meshopt": ["meshoptimizer>=0.2.20a5"],
    "unwrap": ["xatlas>=0.0.9"],
    "tensorboard": ["tensorboard"],
    "wandb": ["wandb"],
}
CHECKS = ["pytest", "pytest-xdist", "hypothesis", "ruff", "mypy", "types-PyYAML", "types-tqdm", "setuptools>=68"]
PEERS = ["plyfile", "scikit-learn", "mujoco"]  # independent writers and baselines

setup(
    name="tercet",
    version=(ROOT / "VERSION").read_text().strip(),
    description="Train mesh generators, point-cloud classifiers and scene segmenters on your own files",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    # The root is the package, so that no `datasets`, `models` or `common` lands in site-packages.
    package_dir={"tercet": "."},
    packages=[
        "tercet",
        *(f"tercet.{name}" for name in find_packages(include=["common*", "models*", "datasets*", "api*"])),
    ],
    package_data={"tercet": ["VERSION", "configs/*/*.yaml", "pretrained/*"], "": ["*.html"]},
    entry_points={"console_scripts": ["tercet = tercet.console:main"]},
    install_requires=[
        "torch>=2.11,<3",
        "numpy>=1.26",
        "scipy>=1.11.1",
        "numba>=0.66",
        "safetensors>=0.4",
        "trimesh>=4",
        "pillow>=10",
        "scikit-image>=0.22",
        "manifold3d>=3.2.0",
        # Only where it has wheels, so that installing needs no compiler. Elsewhere it is the extra `unwrap`.
        'xatlas>=0.0.9; python_version < "3.14" and (platform_machine == "x86_64" or platform_machine == "AMD64" '
        'or platform_system == "Darwin")',
        "chardet>=7.4.3",
        "pyyaml>=6",
        "tqdm>=4.60",
        'spconv-cu120>=2.3.6; platform_system == "Linux" and platform_machine == "x86_64" and python_version < "3.12"',
    ],
    extras_require={
        **EXTRAS,
        "test": [*CHECKS, *PEERS, *(package for name in EXTRAS for package in EXTRAS[name])],
        "bench": [
            *PEERS,
            *EXTRAS["towers"],
            "pymeshlab",
            "regex",
            "treelib",
            "diffusers",
            "fpsample",
            "point-cloud-utils",
        ],
    },
)
