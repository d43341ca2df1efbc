"""The table of formats."""

from ci_evals.formats import folder, questions
from ci_evals.formats.evals_json import discovery as evals_json
from ci_evals.formats.folder import PROMPT_FILE
from ci_evals.formats.harbor import task as harbor
from ci_evals.formats.protocol import FolderLoader, SearchingLoader

FOLDER_FORMATS: dict[str, FolderLoader] = {
    PROMPT_FILE: folder.load,
    harbor.TASK_FILE: harbor.load,
    questions.QUESTIONS_FILE: questions.load,
}
"""Each loader by its marker file. In a folder with several markers, the first one here wins."""

SEARCHED_FORMATS: list[SearchingLoader] = [evals_json.load]
