import pytest

from scripts.check_platform import obstacle


@pytest.mark.parametrize(
    "platform",
    [
        ((3, 11), "Linux", "x86_64", "2.36"),
        ((3, 13), "Linux", "x86_64", "2.41"),
        ((3, 12), "Darwin", "arm64", ""),
    ],
)
def test_a_platform_that_has_wheels_passes(platform):
    assert obstacle(*platform) is None


@pytest.mark.parametrize(
    ("platform", "cause"),
    [
        (((3, 10), "Linux", "x86_64", "2.41"), "this is Python 3.10"),
        (((3, 14), "Linux", "x86_64", "2.41"), "this is Python 3.14"),
        (((3, 12), "Linux", "x86_64", "2.36"), "glibc 2.36 TFX installs only on Python 3.11"),
        (((3, 11), "Linux", "aarch64", "2.41"), "Linux on aarch64"),
        (((3, 11), "Linux", "x86_64", ""), "needs a Linux with glibc"),
        (((3, 11), "Windows", "AMD64", ""), "Windows on AMD64"),
    ],
)
def test_any_other_is_told_why(platform, cause):
    assert cause in obstacle(*platform)
