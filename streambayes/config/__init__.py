"""The config file: its schema, its loader, and advice on what it says."""

from streambayes.config.loader import load_config
from streambayes.config.schema import Config

__all__ = ["Config", "load_config"]
