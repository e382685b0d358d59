"""How a tokenizer is extended."""

from pydantic import Field

from data_gen.base.settings import Count, Settings
from data_gen.corpus.settings import Source


class Extension(Settings):
    tokens: Count = Field(ge=1, le=1_000_000)
    prune: Count = Field(0, ge=0)
    text: str | None = Field(None, min_length=1)
    """In a study: a file, folder or glob. The default is the text of its pretraining."""

    @property
    def text_source(self) -> Source | None:
        return Source(path=self.text, share=1) if self.text else None
