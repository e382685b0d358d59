"""The stages that build the arms. Each imports torch only once it runs."""

from recovery.arms.stages.corpus import Corpus, Tokenize
from recovery.arms.stages.miniature import MiniatureBase, MiniatureTokenizers
from recovery.arms.stages.pretrain import Pretrain
from recovery.arms.stages.swap import ChatTokenizer, Extend, Transplant

__all__ = [
    "ChatTokenizer",
    "Corpus",
    "Extend",
    "MiniatureBase",
    "MiniatureTokenizers",
    "Pretrain",
    "Tokenize",
    "Transplant",
]
