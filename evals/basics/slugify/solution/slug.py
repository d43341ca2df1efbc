import re
import unicodedata


def slugify(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title.lower())
    plain = "".join(each for each in letters if not unicodedata.combining(each))
    return "-".join(re.findall(r"[a-z0-9]+", plain))
