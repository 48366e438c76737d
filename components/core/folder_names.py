"""Names of folders that say where files are kept, and not what they show."""

import re

PHOTO_FOLDER = re.compile(r"(jpeg|raw|rgb)?[ _-]?(images?|imgs?|photos?|pictures?|pics)", re.I)
DATA_FOLDER = re.compile(r"(raw[ _-]?)?data(_?sets?)?", re.I)
