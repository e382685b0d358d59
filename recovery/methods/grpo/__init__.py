"""GRPO with the exact-match reward."""

from recovery.methods.grpo.method import Grpo

METHOD = Grpo
