"""Runs code on a GPU in a child process, since a process that has touched CUDA can never let go of a card."""
