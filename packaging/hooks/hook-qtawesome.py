"""The window uses one of the package's twelve icon fonts."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("qtawesome", includes=["fonts/phosphor-*"])
