"""SQLAlchemy's stock PostgreSQL dialect, and pandas on top of it."""

import logging
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pandas as pd
import pytest
import sqlalchemy as sa
from samples import FIRST_ROW, JOBS, JOBS_WARNING, MOMENT, ORDERS, insert_items
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Mapped, mapped_column


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    name: Mapped[str] = mapped_column(sa.String(50))
    posts: Mapped[list["Post"]] = orm.relationship(
        primaryjoin="Author.id == foreign(Post.author_id)",
        order_by="Post.number",
        cascade="all, delete-orphan",
    )


class Post(Base):
    __tablename__ = "posts"
    author_id: Mapped[UUID] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str | None]
    tags: Mapped[list[str] | None] = mapped_column(postgresql.ARRAY(sa.Text))
    sent_at: Mapped[datetime | None] = mapped_column(sa.DateTime(timezone=True))


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request, sql):
    engine = sa.create_engine(f"postgresql+{request.param}://", pool_pre_ping=True)
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine):
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        posts = [Post(number=n, title=f"Note {n}", tags=["a"], sent_at=MOMENT) for n in (1, 2, 3)]
        session.add_all([Author(name="Ada", posts=posts), Author(name="Bo")])
        session.commit()
        yield session


def test_inspection(engine, sql):
    sql(ORDERS, "CREATE SCHEMA shop", "CREATE TABLE shop.invoices (k int PRIMARY KEY)")
    inspector = sa.inspect(engine)
    assert inspector.default_schema_name == "public"
    assert {"public", "shop"} <= set(inspector.get_schema_names())
    assert sorted(inspector.get_table_names()) == ["items", "orders"]
    assert inspector.get_table_names("shop") == ["invoices"]
    assert inspector.has_table("orders") and not inspector.has_table("invoices")
    assert inspector.get_pk_constraint("orders")["constrained_columns"] == ["region", "id"]
    assert inspector.get_foreign_keys("orders") == inspector.get_indexes("orders") == []
    columns = inspector.get_columns("orders")
    assert [(c["name"], c["type"].compile(engine.dialect), c["nullable"]) for c in columns] == [
        ("region", "TEXT", False),
        ("id", "INTEGER", False),
        ("total", "NUMERIC(10, 2)", True),
        ("tags", "TEXT[]", True),
        ("placed_at", "TIMESTAMP WITH TIME ZONE", True),
    ]


@pytest.mark.parametrize("engine", ["psycopg"], indirect=True)
def test_reflected_table_of_every_type(engine, every_type):
    metadata = sa.MetaData()
    metadata.reflect(engine)
    table = metadata.tables["every_type"]
    second_row = (2, *FIRST_ROW[1:])
    with engine.begin() as connection:
        connection.execute(table.insert().values(second_row))
        assert connection.execute(table.select().order_by("k")).all() == [FIRST_ROW, second_row]


@pytest.mark.parametrize("loader", [orm.lazyload, orm.selectinload, orm.joinedload])
def test_orm_loads_relationships(session, loader):
    query = sa.select(Author).options(loader(Author.posts)).order_by(Author.name).limit(5)
    ada, bo = session.scalars(query).unique()
    assert [post.number for post in ada.posts] == [1, 2, 3] and bo.posts == []
    assert (ada.posts[0].tags, ada.posts[0].sent_at) == (["a"], MOMENT)


def test_orm_queries(session):
    counts = sa.select(Author.name, sa.func.count(Post.number)).outerjoin(Author.posts)
    assert sorted(session.execute(counts.group_by(Author.name))) == [("Ada", 3), ("Bo", 0)]
    assert session.query(Author.name).filter(Author.posts.any(Post.number > 2)).all() == [("Ada",)]
    assert (
        session.query(Post).filter(Post.title.ilike("note%"), Post.number.in_([1, 3])).count() == 2
    )
    assert session.query(Post).filter(Post.number.in_([])).first() is None
    assert session.query(Post).filter(Post.tags.contains(["a"])).count() == 3
    assert session.scalar(sa.select(sa.exists().where(Author.name.startswith("B"))))
    streamed = sa.select(Post.number).order_by(Post.number).execution_options(yield_per=2)
    assert list(session.scalars(streamed)) == [1, 2, 3]


def test_orm_updates_and_deletes(session, sql):
    ada = session.query(Author).filter_by(name="Ada").with_for_update().one()
    ada.posts[0].title = None
    del ada.posts[1]
    session.execute(sa.update(Post).where(Post.number > 2).values(title=Post.title + "!"))
    session.commit()
    assert sql("SELECT number, title FROM posts ORDER BY number") == [(1, None), (3, "Note 3!")]
    session.delete(ada)
    session.commit()
    assert sql("SELECT name FROM authors UNION ALL SELECT title FROM posts") == [("Bo",)]


def test_orm_rolls_back(session, sql):
    session.add(Author(name="Kept"))
    savepoint = session.begin_nested()
    session.add(Author(name="Undone"))
    session.flush()
    savepoint.rollback()
    session.commit()
    session.query(Author).delete()
    session.rollback()
    assert sql("SELECT name FROM authors ORDER BY name") == [("Ada",), ("Bo",), ("Kept",)]


def test_drop_all(session, engine):
    Base.metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == ["items"]


def test_upsert(engine, sql):
    sql(insert_items(1))
    items = sa.Table("items", sa.MetaData(), autoload_with=engine)
    insert = postgresql.insert(items).values([(1, "a"), (2, "b")])
    upsert = insert.on_conflict_do_update(
        index_elements=["k"], set_={"v": items.c.v + insert.excluded.v}
    )
    with engine.begin() as connection:
        assert sorted(connection.execute(upsert.returning(items))) == [(1, "v1a"), (2, "b")]


@pytest.mark.anyio
async def test_async_engine(sql):
    engine = create_async_engine("postgresql+asyncpg://")
    metadata = sa.MetaData()
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
        await connection.run_sync(metadata.reflect)
    assert metadata.tables["posts"].primary_key.columns.keys() == ["author_id", "number"]
    async with AsyncSession(engine) as session:
        session.add(Author(name="Ada", posts=[Post(number=1, tags=["a"], sent_at=MOMENT)]))
        await session.commit()
        found = sa.select(Post.number + 1).where(Post.sent_at == MOMENT, Post.tags.overlap(["a"]))
        assert list(await session.scalars(found.limit(1))) == [2]
    await engine.dispose()


@pytest.mark.parametrize("method", [None, "multi"])
def test_pandas_appends_and_reads(engine, sql, method):
    sql(ORDERS)
    frame = pd.DataFrame(
        {"region": "eu", "id": [1, 2], "total": [19.99, None], "placed_at": [MOMENT, None]}
    )
    frame.to_sql("orders", engine, if_exists="append", index=False, method=method)
    query = "SELECT region, id, total, placed_at FROM orders ORDER BY id"
    assert sql(query) == [("eu", 1, Decimal("19.99"), MOMENT), ("eu", 2, None, None)]
    pd.testing.assert_frame_equal(pd.read_sql(query, engine), frame)
    pd.testing.assert_frame_equal(pd.read_sql("orders", engine, columns=list(frame)), frame)
    assert [len(chunk) for chunk in pd.read_sql(query, engine, chunksize=1)] == [1, 1]


@pytest.mark.barrow_only
def test_tombstone_warning_is_logged(engine, sql, caplog):
    sql(JOBS)
    with caplog.at_level(logging.INFO, "sqlalchemy.dialects.postgresql"):
        assert len(pd.read_sql("SELECT * FROM jobs", engine)) == 1
    assert JOBS_WARNING in caplog.text
