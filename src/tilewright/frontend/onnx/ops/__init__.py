"""A file for each family of ops, and a folder for each further domain. Importing this declares them all."""

import importlib
import pkgutil

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
