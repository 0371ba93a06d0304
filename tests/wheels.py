"""A small package for pip to install."""

import zipfile


def wheel(folder, version, more_files=None, number=None):
    about = f"tool-{version}.dist-info"
    files = {
        "tool/__init__.py": "import sys\ndef main(): print(sys.prefix, sys.argv[0], __file__)",
        "tool/version.py": f"NUMBER = {number or version}",
        "tool/broken.py": "print 'Python 2'",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: tool\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
        f"{about}/RECORD": "",
    }
    path = folder / f"tool-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in (files | (more_files or {})).items():
            archive.writestr(name, text)
    return path
