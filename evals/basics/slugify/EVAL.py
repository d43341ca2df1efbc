import pytest
from slug import slugify


@pytest.mark.parametrize(
    ("title", "slug"),
    [
        ("Hello World", "hello-world"),
        ("  Crème brûlée, 2 ways!  ", "creme-brulee-2-ways"),
        ("before—after", "before-after"),
        ("?!", ""),
    ],
)
def test_slug(title, slug):
    assert slugify(title) == slug
