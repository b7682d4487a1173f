"""The catalog in a SessionContext of Python's datafusion."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import datafusion
import datafusion_mysql
import pyarrow
import pytest
from support import Database, query, tuples


def plan(ctx: datafusion.SessionContext, sql: str, prefix: str = "EXPLAIN") -> str:
    return str(query(ctx, f"{prefix} {sql}")[-1][1])


def test_values_reach_pandas_and_arrow(db: Database) -> None:
    db.run(
        "SET time_zone = '+00:00'; CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, name TEXT, price DECIMAL(9,2),"
        " wide DECIMAL(50,1), day DATE, at TIMESTAMP(6), span TIME, doc JSON, raw BLOB);"
        "INSERT INTO t VALUES (18446744073709551615, 'longer than twelve bytes 数😀', 129.95, 1e40, '2024-02-29',"
        " '2024-02-29 01:02:03.000004', '-838:00:00', '[1]', x'00ff'); INSERT INTO t (id) VALUES (0)"
    )
    ctx = datafusion.SessionContext()
    ctx.register_catalog_provider("mysql", datafusion_mysql.MySqlCatalog(db.url()))
    sql = f"SELECT * FROM mysql.{db.name}.t ORDER BY id DESC"
    text, at = "longer than twelve bytes 数😀", datetime(2024, 2, 29, 1, 2, 3, 4, UTC)
    assert query(ctx, sql) == [
        (2**64 - 1, text, Decimal("129.95"), 10**40, date(2024, 2, 29), at, timedelta(hours=-838), "[1]", b"\0\xff"),
        (0, *[None] * 8),
    ]
    assert ctx.sql(sql).to_pandas()["name"][0] == text
    assert query(ctx, f"SELECT count(*) FROM mysql.{db.name}.t") == [(2,)]


def test_filters_go_to_the_server_and_keep_their_meaning(db: Database) -> None:
    db.run("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9)); INSERT t VALUES (1,'a'), (2,'A'), (3,'ab'), (4,NULL)")
    ctx = db.context()
    ctx.register_udf(datafusion.udf(lambda ids: ids, [pyarrow.int32()], pyarrow.int32(), "immutable", "same"))
    assert "WHERE `id` >= 3" in plan(ctx, "SELECT s FROM t WHERE id > 2")
    for condition, ids in {
        "s = 'a'": [1],
        "s LIKE 'a%'": [1, 3],
        "s IS NULL OR id IN (1, 7)": [1, 4],
        "(id = 1 AND upper(s) = 'A') OR (id = 3 AND upper(s) = 'A')": [1],
        "same(id) = 2": [2],
        "(id = 1 AND same(id) = 2) OR (id = 3 AND same(id) = 3)": [3],
        "id = (SELECT max(id) FROM t)": [4],
        "id IN (SELECT id + 2 FROM t)": [3, 4],
    }.items():
        assert query(ctx, f"SELECT id FROM t WHERE {condition} ORDER BY id") == [(id,) for id in ids], condition


def test_decimal_literal_finds_its_row(db: Database) -> None:
    db.run("CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(9,2)); INSERT t VALUES (1, 129.95), (2, 129.94)")
    ctx = db.context()
    for condition in ["price = 129.95", "price >= 129.95", "price IN (129.95, 1.1, 2.2, 3.3)"]:
        assert query(ctx, f"SELECT id FROM t WHERE {condition}") == [(1,)], condition


def test_key_is_not_unique_after_cast(db: Database) -> None:
    db.run("CREATE TABLE t (k DECIMAL(2,1) PRIMARY KEY, x INT); INSERT t VALUES (1.1, 3), (1.2, 1), (1.3, 2)")
    assert query(db.context(), "SELECT x FROM t ORDER BY CAST(k AS INT), x") == [(1,), (2,), (3,)]


def test_a_large_table_is_read_on_several_connections(db: Database) -> None:
    db.create_numbers(50_000)
    ctx = db.context("scan.split.min-rows=1000")
    assert query(ctx, "SELECT count(DISTINCT n), sum(n) FROM numbers") == [(50_000, sum(range(50_000)))]
    assert "connections=4" in plan(ctx, "SELECT * FROM numbers", "EXPLAIN ANALYZE")
    assert len(query(ctx, "SELECT * FROM numbers LIMIT 7")) == 7


def test_shards_are_one_table(db: Database) -> None:
    db.run("CREATE TABLE s_1 SELECT 1 AS id; CREATE TABLE s_2 SELECT 2 AS id, 'x' AS more")
    ctx = db.context()
    assert query(ctx, "SELECT _table_name, id, more FROM `s_.*` ORDER BY id") == [("s_1", 1, None), ("s_2", 2, "x")]
    assert "`s_1`" not in plan(ctx, "SELECT id FROM `s_.*` WHERE _table_name = 's_2'")


def test_listings_follow_a_refresh(db: Database) -> None:
    ctx, catalog = datafusion.SessionContext(), datafusion_mysql.MySqlCatalog(db.url())
    ctx.register_catalog_provider("mysql", catalog)
    db.run("CREATE TABLE late (id INT)")
    assert ctx.catalog("mysql").schema(db.name).table_names() == set()
    catalog.refresh()
    assert ctx.catalog("mysql").schema(db.name).table_names() == {"late"}


def test_an_insert_takes_every_partition(db: Database) -> None:
    db.create_numbers(50_000)
    db.run("CREATE TABLE copy LIKE numbers")
    ctx = db.context("scan.split.min-rows=1000")
    assert query(ctx, "INSERT INTO copy SELECT -1 UNION ALL SELECT -2 UNION ALL SELECT -3") == [(3,)]
    assert query(ctx, "INSERT INTO copy SELECT a.n FROM numbers a JOIN numbers b USING (n) GROUP BY 1") == [(50_000,)]
    assert db.run("SELECT COUNT(*), SUM(n) FROM copy") == [(50_003, sum(range(50_000)) - 6)]
    with pytest.raises(Exception, match="Duplicate entry"):
        query(ctx, "INSERT INTO copy VALUES (-9), (1)")
    assert query(ctx, "REPLACE INTO copy VALUES (-8), (1)") == [(2,)]
    assert db.run("SELECT n FROM copy WHERE n < -3") == [(-8,)]


def test_null_is_refused_where_it_may_stand_for_a_default(db: Database) -> None:
    db.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, s TEXT, n INT DEFAULT 7, twice INT AS (n * 2))")
    ctx = db.context()
    for sql in ("INSERT INTO t (s) VALUES ('a')", "INSERT INTO t (n) VALUES (1), (NULL)"):
        with pytest.raises(Exception, match=r"column `n` .* has a default.*datafusion_mysql\.connect\(\)"):
            query(ctx, sql)
    assert db.run("TABLE t") == []
    query(ctx, "INSERT INTO t (n) VALUES (1)")
    datafusion_mysql.connect(db.url()).sql("INSERT INTO t (s) VALUES ('a')")
    assert db.run("TABLE t") == [(1, None, 1, 2), (2, "a", 7, 14)]


def test_update_and_delete_change_nothing(db: Database) -> None:
    db.create_numbers(3)
    for sql in ("DELETE FROM numbers WHERE 1 = 0", "UPDATE numbers SET n = 9 WHERE n = 1"):
        with pytest.raises(Exception, match="not supported"):
            query(db.context(), sql)
    assert db.run("TABLE numbers") == [(0,), (1,), (2,)]


def test_a_filtered_stream_gives_each_change_at_once(db: Database) -> None:
    db.run("CREATE TABLE t (id INT PRIMARY KEY, s TEXT); INSERT t VALUES (1, 'a'), (2, 'b')")
    ctx = db.context()
    stream = ctx.sql("SELECT _op_type, id FROM `t$changes` WHERE upper(s) = 'A'").execute_stream()
    assert tuples(stream.next().to_pyarrow()) == [("+I", 1)]
    db.run("INSERT t VALUES (3, 'b'), (4, 'a')")
    assert tuples(stream.next().to_pyarrow()) == [("+I", 4)]
    db.run("DELETE FROM t WHERE id = 1")
    assert tuples(stream.next().to_pyarrow()) == [("-D", 1)]


def test_a_live_table_is_never_stale(db: Database) -> None:
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT t VALUES (1, 0), (2, 0)")
    ctx = db.context()
    frame = ctx.sql("SELECT n FROM `t$live` WHERE id = 1")
    for n in range(1, 30):
        db.run(f"UPDATE t SET n = {n} WHERE id = 1")
        assert query(ctx, "SELECT sum(n) FROM `t$live`") == [(n,)]
        assert frame.to_pydict() == {"n": [n]}


def test_the_live_tables_of_a_query_show_one_moment(db: Database) -> None:
    db.run("CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a; INSERT a VALUES (1,0); INSERT b TABLE a")
    ctx, done = db.context(), threading.Event()

    def transfer() -> None:
        while not done.is_set():
            db.run("BEGIN; UPDATE a SET n = n + 1; UPDATE b SET n = n - 1; COMMIT")

    def read(sql: str) -> list[tuple[Any, ...]]:
        return [row for _ in range(40) for row in query(ctx, sql)]

    joined = "SELECT a.n, b.n AS m FROM `a$live` a JOIN `b$live` b USING (id)"
    nested = "SELECT (SELECT max(n) FROM `a$live`) AS m, n FROM `b$live`"
    recursive = (
        "WITH RECURSIVE r AS (SELECT 0 AS round, n, -n AS m FROM `a$live` UNION ALL "
        "SELECT round + 1, r.n, b.n FROM r, `b$live` b WHERE round < 3) SELECT n, m FROM r"
    )
    with ThreadPoolExecutor(5) as pool:
        writer = pool.submit(transfer)
        try:
            seen = {row for rows in pool.map(read, [joined, joined, nested, recursive]) for row in rows}
        finally:
            done.set()
        writer.result()
    assert {first + second for first, second in seen} == {0}
    assert len(seen) > 20


def test_errors_have_our_message_and_no_password(db: Database) -> None:
    stranger = db.server._replace(netloc=f"{db.server.username}:hunter2@{db.server.netloc.rpartition('@')[2]}").geturl()
    for url, message in {"localhost": "invalid MySQL URL", db.url("sslmode2=1"): "nearest", stranger: "denied"}.items():
        with pytest.raises(datafusion_mysql.Error, match=message) as raised:
            datafusion_mysql.MySqlCatalog(url)
        assert "hunter2" not in str(raised.value)
    db.run("SET sql_mode = ''; CREATE TABLE t (day DATE); INSERT t VALUES ('2020-00-10')")
    with pytest.raises(Exception, match="column `day`"):
        query(db.context(), "SELECT * FROM t")


def test_ctrl_c_stops_a_query_of_the_context(db: Database) -> None:
    db.interrupt("ctx.sql(sql).collect()")
