"""What every section of the study file shares."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from biastrace.core.errors import suggest

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.+-]*"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        """The mapping that a short form, such as a bare file name, stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        value = cls.expand_shorthand(value)
        if not isinstance(value, dict):
            raise ValueError(f"expected keys with values, not {value!r}.")
        for key in value:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return value


def _as_text(value: Any) -> Any:
    # YAML turns `1` and `true` into a number and a boolean; files hold them as text.
    return str(value) if isinstance(value, int | float) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name) or len(name) > 80:
        raise ValueError(
            f"{name!r} becomes a folder name, so it must start with a letter or digit, hold only "
            "letters, digits and _ . + -, and be at most 80 characters long."
        )
    return name


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}.")
    return value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: list[Any]) -> list[Any]:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value!r} is listed twice.")
    return values


_Item = TypeVar("_Item")
OneOrMore = Annotated[
    list[_Item], Field(min_length=1), BeforeValidator(as_list), AfterValidator(distinct)
]
Text = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_refuse_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_refuse_boolean)]
Share = Annotated[float, Field(gt=0, lt=1)]
