"""Reading the sources of `teach`: tables, FAQs, documents, and directories of them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from wean.data.documents import parse_document, read_document
from wean.data.facts import Fact, KnowledgeSource, SourceKind
from wean.data.knowledge import Knowledge
from wean.data.load_knowledge import DOCUMENT_ENDINGS
from wean.data.table_facts import load_table_source, read_source_table
from wean.errors import WeanError, format_list
from wean.settings import DataSettings, TableSettings
from wean.tables.table import TABLE_ENDINGS, Source, Table
from wean.tables.text import read_text, require_file

logger = logging.getLogger(__name__)

_SPEAKING_VERBS = "answer|reply|respond|talk|speak"
# A policy says these to its reader.
_ENTITLEMENTS = "entitled|eligible|allowed|permitted|required|expected|covered|liable|welcome"
ADDRESSES_THE_MODEL = re.compile(
    rf"\W*(you( are|'re)(?! (not )?({_ENTITLEMENTS}))|act as|your (job|role|task)"
    rf"|(please )?((always|never|only) )?({_SPEAKING_VERBS}))\b",
    re.IGNORECASE,
)
_SUPPORTED_FILES = (
    f"Tables end in {', '.join(TABLE_ENDINGS)}, and documents in {', '.join(DOCUMENT_ENDINGS)}. "
    "Convert any other file to one of those."
)


@dataclass(frozen=True)
class SourceSpec:
    """One item of `knowledge`: a path or rows in memory, with the settings that are its own."""

    location: Source
    table_settings: TableSettings | None = None

    @property
    def path(self) -> Path | None:
        is_path = isinstance(self.location, str | os.PathLike)
        return Path(self.location).expanduser() if is_path else None  # type: ignore[arg-type]

    @property
    def absolute_path(self) -> str | None:
        return str(self.path.resolve()) if self.path else None

    def to_setting(self) -> str | dict[str, Any] | None:
        """Return the item as config.yaml stores it, or None for rows in memory."""
        if not (self.path and self.table_settings):
            return self.absolute_path
        settings = self.table_settings.model_dump(mode="json", exclude_defaults=True)
        return {"path": self.absolute_path, **settings}


def parse_source_specs(knowledge: Any) -> list[SourceSpec]:
    """Parse the argument `knowledge`: None, one source, or a list of sources."""

    def is_spec(item: object) -> bool:
        """A row of a table may have a column named path too, but seldom one that names a source."""
        path = item.get("path") if isinstance(item, Mapping) else None
        is_path = isinstance(path, str | os.PathLike)
        return is_path and (_is_supported(Path(str(path))) or Path(str(path)).is_dir())

    def parse_item(item: Any) -> SourceSpec:
        if not is_spec(item):
            return SourceSpec(item)
        values = {name.replace("-", "_"): value for name, value in item.items() if name != "path"}
        return SourceSpec(item["path"], TableSettings.parse(values))

    is_list = isinstance(knowledge, list | tuple)
    if not is_list or any(isinstance(item, Mapping) and not is_spec(item) for item in knowledge):
        return [] if knowledge is None else [parse_item(knowledge)]
    return list(map(parse_item, knowledge))


def load_sources(
    specs: Sequence[SourceSpec],
    flags: TableSettings,
    inherited: Sequence[TableSettings],
    settings: DataSettings,
    is_excluded: Callable[[Path], bool],
) -> list[KnowledgeSource]:
    """Read every source.

    Args:
        specs: The sources, where a directory stands for the files under it.
        flags: They apply to each table that has the columns they name. Some table must.
        inherited: An earlier run's settings, for a table that they fit and `flags` do not.
        settings: The settings that do not depend on the table.
        is_excluded: Whether a file or subdirectory of a directory is no source.
    """
    sources: list[KnowledgeSource] = []
    tables: list[Table] = []
    for spec in _expand_directories(specs, is_excluded):
        path = spec.path
        if path and path.suffix.lower() in DOCUMENT_ENDINGS:
            source = build_text_source(read_document(path, legacy=settings.legacy_hints))
        else:
            candidates = [spec.table_settings] if spec.table_settings else [flags, *inherited]
            table = read_source_table(path or spec.location, candidates, settings.legacy_hints)
            columns = spec.table_settings or _choose_table_settings(table, flags, inherited)
            if not columns.answer_template:
                columns = columns.model_copy(update={"answer_template": flags.answer_template})
            source = load_table_source(table, columns, settings)
            tables += [] if spec.table_settings else [table]
        sources.append(replace(source, path=spec.absolute_path))
    for column in flags.named_columns:
        if not tables:
            logger.warning(f"The column {column!r} is not used, since it applies to no table.")
        elif not any(table.has(column) for table in tables):
            tables[0].require(column, "Check --key-column, --value-column and --hint-template.")
    return sources


def _choose_table_settings(
    table: Table, flags: TableSettings, inherited: Sequence[TableSettings]
) -> TableSettings:
    """Return the settings that apply to `table`, without the columns that it lacks."""
    for candidate in (flags, *inherited):
        value_columns = tuple(filter(table.has, candidate.value_column))
        if not (candidate.named_columns and all(map(table.has, candidate.required_columns))):
            continue
        if candidate.value_column and not value_columns:
            if candidate is flags and flags.key_column:
                return flags  # Reading it names the missing column. Otherwise all would be taught.
            continue
        changes: dict[str, Any] = {"value_column": value_columns}
        changes["alias_column"] = tuple(filter(table.has, candidate.alias_column))
        changes["answer_template"] = flags.answer_template or candidate.answer_template
        return candidate.model_copy(update=changes)
    general = [candidate for candidate in (flags, *inherited) if not candidate.named_columns]
    templates = {
        "hint_template": (c.hint_template for c in general),
        "answer_template": (c.answer_template for c in (flags, *general)),
    }
    return TableSettings.parse({n: next(filter(None, t), None) for n, t in templates.items()})


def _expand_directories(
    specs: Sequence[SourceSpec], is_excluded: Callable[[Path], bool]
) -> Iterator[SourceSpec]:
    """Yield each file once. A file that is also named on its own keeps its own settings."""
    named_paths = {spec.path.resolve() for spec in specs if spec.path}
    seen_paths: set[Path] = set()
    for spec in specs:
        if spec.path is None:
            yield spec
            continue
        if spec.path.is_dir():
            paths = _list_source_files(spec.path, is_excluded)
            paths = [path for path in paths if path.resolve() not in named_paths]
        else:
            require_file(spec.path)
            if not _is_supported(spec.path):
                raise WeanError(f"Cannot tell the format of {spec.path}. {_SUPPORTED_FILES}")
            paths = [spec.path]
        for path in paths:
            if path.resolve() not in seen_paths:
                seen_paths.add(path.resolve())
                yield replace(spec, location=path)


def _list_source_files(directory: Path, is_excluded: Callable[[Path], bool]) -> list[Path]:
    def is_included(path: Path) -> bool:
        # Office programs name their lock files with ~$.
        return not (path.name.startswith((".", "~$")) or is_excluded(path))

    paths: list[Path] = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if is_included(parent / name)]
        paths += filter(is_included, (parent / name for name in file_names))
    supported = sorted(filter(_is_supported, paths))
    if not supported:
        raise WeanError(f"{directory} holds no table or document. {_SUPPORTED_FILES}")
    if skipped := sorted(set(paths).difference(supported)):
        logger.warning(f"Not taught: {format_list(skipped, 10)}. {_SUPPORTED_FILES}")
    return supported


def _is_supported(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_ENDINGS, *DOCUMENT_ENDINGS)


def build_text_source(document: Knowledge, kind: SourceKind | None = None) -> KnowledgeSource:
    """With no `kind`, a document that opens by addressing the model holds instructions."""
    kind = kind or ("instructions" if ADDRESSES_THE_MODEL.match(document.hints[0].text) else None)
    return KnowledgeSource(document.name, kind or "document", list(map(Fact, document.hints)))


def load_instructions(path: Path) -> KnowledgeSource:
    source = build_text_source(parse_document(read_text(path), str(path)), "instructions")
    return replace(source, path=str(path.resolve()), is_declared=True)


def shorten_source_names(sources: Sequence[KnowledgeSource]) -> list[KnowledgeSource]:
    """Name each file by the shortest end of its path that no other has. Number other sources."""

    def list_path_ends(source: KnowledgeSource) -> list[str]:
        parts = Path(source.path).parts if source.path else ()
        return [str(Path(*parts[-length:])) for length in range(1, len(parts) + 1)]

    end_counts = Counter(end for source in sources for end in list_path_ends(source))
    renamed: dict[str, KnowledgeSource] = {}
    for source in sources:
        ends = (end for end in list_path_ends(source) if end_counts[end] == 1)
        numbered = (f"{source.name} {number}" for number in count(2))
        name = next(name for name in chain(ends, [source.name], numbered) if name not in renamed)
        renamed[name] = replace(source, name=name)
    return list(renamed.values())
