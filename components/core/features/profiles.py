"""Statistics of each feature's types, shapes and values. Those of several files can be added."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from components.core.features.values import DType, Feature, Shape, Value, shown
from components.core.storage import text

MOST_VALUES = 10_000
# Where this share of the records has one length, another length is a fault, not a variable length.
_USUAL = 0.9
_LONGEST_NAME = 200


class Record(NamedTuple):
    place: str  # As a message names it.
    split: str
    features: Mapping[str, Value]


class Form(BaseModel):
    dtype: DType
    shape: Shape
    count: int
    first: str
    is_empty: bool = False  # An empty list says nothing of its type.


class Profile(BaseModel):
    forms: list[Form] = []
    varies: bool | None = None  # What the source or the recipe says of the first dimension.
    # The first record that is `missing` it, or whose values are `non_finite`, a `fraction`, `zero`
    # or `beyond_unit`.
    firsts: dict[str, str] = {}
    non_finite: int = 0
    # How often each text or whole number stands in each split. None where there are too many.
    counts: dict[str, dict[str, int]] | None = {}

    @classmethod
    def of_classes(cls, counts: dict[str, dict[str, int]]) -> "Profile":
        """Describes a plain label, from the size of each class in each split."""
        return cls(forms=[Form(dtype="string", shape=(), count=1, first="")], counts=counts)

    @property
    def usual(self) -> Form:
        return max(self.forms, key=lambda form: (not form.is_empty, form.count))

    @property
    def feature(self) -> Feature:
        usual = self.usual
        shape, varies = usual.shape, self.varies
        if None in shape:
            varies = True
        elif varies is None:
            varies = usual.count < _USUAL * sum(f.count for f in self.forms)
            shape = () if shape == (1,) and not varies else shape
        return Feature(dtype=usual.dtype, shape=(None, *shape[1:]) if varies else shape)

    @property
    def mismatch(self) -> Form | None:
        """The first type and shape in the data that `feature` doesn't describe."""
        usual, skipped = self.usual, min(self.feature.varying, 1)
        for form in self.forms:
            is_other_type = form.dtype != usual.dtype and not form.is_empty
            if is_other_type or form.shape[skipped:] != usual.shape[skipped:]:
                return form
        return None

    def contrast(self, other: Form) -> str:
        usual = self.usual
        return (
            f"{other.dtype} {shown(other.shape)} in {other.first}, but {usual.dtype} "
            f"{shown(usual.shape)} in {usual.first}"
        )

    def names(self, split: str | None = None) -> list[str]:
        """Returns the distinct values. Text is sorted by letter, and numbers by value."""
        counts = self.counts or {}
        values = set(counts.get(split, ())) if split else set().union(*counts.values())
        return sorted(values) if self.usual.dtype == "string" else sorted(values, key=int)

    def add(self, later: "Profile") -> None:
        known = {(form.dtype, form.shape, form.is_empty): form for form in self.forms}
        for form in later.forms:
            if same := known.get((form.dtype, form.shape, form.is_empty)):
                same.count += form.count
            else:
                self.forms.append(form.model_copy())
        self.varies = self.varies or (self.varies if later.varies is None else later.varies)
        self.firsts = later.firsts | self.firsts
        self.non_finite += later.non_finite
        if self.counts is None or later.counts is None:
            self.counts = None
            return
        for split, counts in later.counts.items():
            self.counts[split] = dict(Counter(self.counts.get(split)) + Counter(counts))
        if any(len(counts) > MOST_VALUES for counts in self.counts.values()):
            self.counts = None


class Survey(BaseModel):
    first: str | None = None
    features: dict[str, Profile] = {}

    @classmethod
    def of(cls, records: Sequence[Record], varies: Mapping[str, bool] | None = None) -> "Survey":
        """Profiles a batch of a few hundred records."""
        names = dict.fromkeys(name for record in records for name in record.features)
        profiles = {name: _profile(records, name, (varies or {}).get(name)) for name in names}
        return cls(first=records[0].place if records else None, features=profiles)

    def add(self, later: "Survey") -> None:
        for name in self.features.keys() - later.features.keys() if later.first else ():
            self.features[name].firsts.setdefault("missing", str(later.first))
        for name, profile in later.features.items():
            lacking = {"missing": self.first} if self.first else {}
            self.features.setdefault(name, Profile(firsts=lacking)).add(profile)
        self.first = self.first or later.first


def name_of(value: Any) -> str:
    """Returns a class or tag as text. Bytes that aren't UTF-8 are escaped."""
    if isinstance(value, bytes):
        return text.storable(value.decode(errors="surrogateescape"))
    return value if isinstance(value, str) else str(int(value))


def _profile(records: Sequence[Record], name: str, varies: bool | None) -> Profile:
    profile = Profile(varies=varies)
    forms: dict[tuple[DType, Shape, bool], list[Record]] = {}
    for record in records:
        if (value := record.features.get(name)) is None:
            profile.firsts.setdefault("missing", record.place)
        else:
            forms.setdefault((value.dtype, value.shape, not value.flat.size), []).append(record)
    profile.forms = [
        Form(
            dtype=dtype, shape=shape, count=len(members), first=members[0].place, is_empty=is_empty
        )
        for (dtype, shape, is_empty), members in forms.items()
    ]
    dtype = profile.usual.dtype
    having = [r for r in records if name in r.features and r.features[name].dtype == dtype]
    values = np.concatenate([record.features[name].flat.ravel() for record in having])
    owners = np.repeat(range(len(having)), [record.features[name].flat.size for record in having])
    if dtype != "string":
        finite = np.isfinite(values)
        profile.non_finite = int((~finite).sum())
        for what, marked in {
            "non_finite": ~finite,
            "fraction": finite & (values != np.floor(values)),
            "zero": values == 0,
            "beyond_unit": (values < 0) | (values > 1),
        }.items():
            if marked.any():
                profile.firsts[what] = having[owners[marked.argmax()]].place
    splits = np.array([record.split for record in having])[owners]
    profile.counts = _counts(values, splits, profile)
    return profile


def _counts(
    values: NDArray[Any], splits: NDArray[Any], profile: Profile
) -> dict[str, dict[str, int]] | None:
    if profile.firsts.keys() & {"fraction", "non_finite"}:
        return None
    if values.dtype == object and max(map(len, values), default=0) > _LONGEST_NAME:
        return None
    by_split = {}
    for split in np.unique(splits):
        distinct, counts = np.unique(values[splits == split], return_counts=True)
        if len(distinct) > MOST_VALUES:
            return None
        by_split[str(split)] = dict(zip(map(name_of, distinct), counts.tolist(), strict=True))
    return by_split
