"""The table of TeX's symbols, and the metadata from which the package reads its version."""

from PyInstaller.utils.hooks import collect_data_files, copy_metadata

datas = collect_data_files("latex2mathml", includes=["*.txt"]) + copy_metadata("latex2mathml")
