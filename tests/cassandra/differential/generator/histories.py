"""Whole histories. The seed decides the theme, so a run of consecutive seeds has them all."""

from collections.abc import Callable, Iterator
from random import Random

from ..recording import TABLE, History, Step, Timestamps, keyspace_of
from .alterations import Alterations
from .context import Context
from .counters import CounterWrites
from .counting import CountedStatements
from .reads import read, read_everything
from .schema import Types, random_table
from .views import View, random_view, read_view
from .writes import write

Steps = Iterator[Step]
Theme = Callable[["Script"], Steps]

REPLICATION = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
COMMENTS = (" // it's; a comment\n", " -- a comment\n", " /* a; comment */", ";")
# The longest short TTL, and a second because Cassandra counts in whole ones.
EXPIRY_WAIT_SECONDS = 3


class Script:
    def __init__(self, seed: int, timestamps: Timestamps, length: int) -> None:
        self.keyspace = keyspace_of(seed)
        self.length = length
        types = Types(Random(seed))
        types.define_user_types()
        self.context = Context(types, random_table(types), timestamps)
        # sstabledump prints NaN and the infinities as null.
        self.dumps = not self.context.values.non_finite

    def schema(self) -> list[str]:
        return [
            f"CREATE KEYSPACE {self.keyspace} WITH replication = {REPLICATION}",
            f"USE {self.keyspace}",
            *self.context.types.create_user_types(),
            self.context.table.create(),
        ]

    def define(self, statements: list[str]) -> Steps:
        for statement in statements:
            yield Step("schema", statement)
            if self.dumps and statement.startswith("CREATE TABLE"):
                yield Step("barrow_only", f"ALTER TABLE {TABLE} WITH undelete = false")

    def mix(self, length: int, write: Callable[[], str], read: Callable[[], Step]) -> Steps:
        context = self.context
        for _ in range(length):
            step = Step("write", write()) if context.chance(0.58) else read()
            if context.chance(0.02):
                step.text += context.pick(COMMENTS)
            yield step
            if context.chance(0.02):
                yield Step("flush" if context.chance(0.7) else "compact")

    def ordinary(self, length: int) -> Steps:
        return self.mix(length, lambda: write(self.context), lambda: read(self.context))

    def dump(self) -> Step:
        columns = self.context.table.values
        lists = [c.name for c in columns if c.type.kind == "list" and c.type.is_multi_cell]
        return Step("dump", schema=self.schema(), list_columns=lists)

    def finish(self) -> Steps:
        yield read_everything(self.context)
        # The read after a dump is the one that a loaded copy must answer too.
        yield self.dump() if self.dumps else Step("compact")
        yield read_everything(self.context)
        yield Step("schema", f"DROP KEYSPACE {self.keyspace}")


def ordinary(script: Script) -> Steps:
    yield from script.define(script.schema())
    yield from script.ordinary(script.length)


def altered(script: Script) -> Steps:
    yield from script.define(script.schema())
    alterations = Alterations(script.context)
    for _ in range(6):
        yield from script.ordinary(script.length // 7)
        yield from script.define(alterations.any())
        yield read_everything(script.context)
    yield from script.ordinary(script.length // 7)
    # sstabledump would describe the type as it was when the oldest file was written.
    script.dumps &= not alterations.altered_type


def viewed(script: Script) -> Steps:
    context = script.context
    yield from script.define(script.schema())
    views: list[View] = []

    def read_either() -> Step:
        return read_view(context, context.pick(views)) if context.chance(0.7) else read(context)

    for name in ("view_of_nothing", "view_of_rows"):
        views.append(random_view(context, name))
        yield from script.define([views[-1].create()])
        yield from script.mix(script.length // 2, lambda: write(context), read_either)
    if context.chance(0.2):
        yield from script.define([f"TRUNCATE {TABLE}"])
        yield from script.mix(10, lambda: write(context), read_either)
    yield from script.define([f"DROP MATERIALIZED VIEW {views[0].name}"])


def expiring(script: Script) -> Steps:
    """Reads nothing until every short TTL has passed, so that no answer depends on timing."""
    context = script.context
    yield from script.define(script.schema())
    view = random_view(context, "view_of_nothing")
    yield from script.define([view.create()])
    context.short_ttls = True
    for index in range(script.length // 2):
        yield Step("write", write(context))
        if index == script.length // 4:
            yield Step("flush")
    context.short_ttls = False
    yield Step("wait", seconds=EXPIRY_WAIT_SECONDS)
    yield read_everything(context)
    yield from script.mix(
        script.length // 2,
        lambda: write(context),
        lambda: read_view(context, view) if context.chance(0.3) else read(context),
    )
    # Compaction turns an expired cell into a tombstone in Cassandra alone.
    script.dumps = False


def counters(script: Script) -> Steps:
    context = script.context
    context.use_table(random_table(context.types, counters=True))
    # sstabledump prints a counter's internal header in place of its value.
    script.dumps = False
    yield from script.define(script.schema())
    yield from script.mix(script.length // 2, CounterWrites(context).any, lambda: read(context))


def counted(script: Script) -> Steps:
    context = script.context
    while context.table.statics or not context.table.clustering:
        context.use_table(random_table(context.types))
    yield from script.define(script.schema())
    statements = CountedStatements(context)
    yield from script.mix(script.length, statements.write, statements.read)


THEMES: list[tuple[Theme, Timestamps]] = [
    (ordinary, "explicit"),
    (ordinary, "default"),
    (ordinary, "conditional"),
    (altered, "default"),
    (viewed, "explicit"),
    (counted, "default"),
    (ordinary, "explicit"),
    (ordinary, "conditional"),
    (altered, "explicit"),
    (viewed, "default"),
    (counters, "default"),
    (ordinary, "explicit"),
    (altered, "conditional"),
    (viewed, "conditional"),
]
# Rare, because of the wait.
EXPIRING_EVERY = 29


def generate(seed: int, length: int) -> History:
    theme, timestamps = THEMES[seed % len(THEMES)]
    if seed % EXPIRING_EVERY == 1:
        theme, timestamps = expiring, "default"
    script = Script(seed, timestamps, length)
    return History(seed, timestamps, [*theme(script), *script.finish()])
