"""Times an unchanged training from inside its process.

inprocess/python-startup/sitecustomize.py hands each of a framework's modules to these, just after
the job has imported it. Nothing here imports a framework.
"""
