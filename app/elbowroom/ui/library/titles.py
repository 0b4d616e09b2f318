"""What the window calls a model."""

from pathlib import Path

from elbowroom.models.gguf.file_names import model_stem
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.models.library.scan import title_of


def shown_title(title: str, path: Path, info: ModelInfo | None) -> str:
    """A file such as model.gguf has its folder's title, which may be only "Downloads".

    A folder that is named for its model holds a version or a size. Else the header knows better.
    """
    is_borrowed = title == title_of(path) != model_stem(path.name)
    without_quantisation = title_of(path.with_name("model.gguf"))
    is_telling = any(map(str.isdigit, without_quantisation))
    return (
        info.name if info and is_borrowed and not is_telling and info.name != path.stem else title
    )
