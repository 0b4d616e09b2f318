"""The maths font, which is found through the name of its package. ziafont's own is never read."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("ziamath", includes=["fonts/*.ttf"])
hiddenimports = ["ziamath.fonts"]
