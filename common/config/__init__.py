"""Typed settings: dataclasses filled from YAML files and from `key.sub=value` arguments."""

from .files import config_names, find_config, read_config, write_config
from .tree import apply_overrides, differences, flatten, merge
from .typed import describe_keys, from_dict, key_names, require, to_dict

__all__ = [
    "apply_overrides",
    "config_names",
    "describe_keys",
    "differences",
    "find_config",
    "flatten",
    "from_dict",
    "key_names",
    "merge",
    "read_config",
    "require",
    "to_dict",
    "write_config",
]
