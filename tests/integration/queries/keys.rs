//! A key that is repeated or cast is not taken for a unique one.

use crate::support::{Database, Queries, assert_contains};

const SETUP: &str = "
    CREATE TABLE c (id INT PRIMARY KEY, name VARCHAR(5)); INSERT INTO c VALUES (1, 'x'), (2, 'y'), (3, 'x');
    CREATE TABLE o (id INT PRIMARY KEY, cid INT, status VARCHAR(5), total INT);
    INSERT INTO o VALUES (1,1,'z',1), (2,1,'m',50), (3,1,'a',7), (4,2,'z',1), (5,2,'a',30), (6,1,'z',2);
    CREATE TABLE ev (at DATETIME PRIMARY KEY, region VARCHAR(5), x INT);
    INSERT INTO ev VALUES ('2024-01-01 01:00','n',3), ('2024-01-01 02:00','s',1), ('2024-01-01 03:00','n',2),
        ('2024-01-02 01:00','s',9)";

async fn assert_keys_are_not_misused(context: &impl Queries, c: &str, ev: &str) {
    let g = format!("SELECT c.id, o.status, sum(total) s FROM {c} c JOIN o ON o.cid = c.id GROUP BY c.id, o.status");
    let unnested = format!("SELECT id, unnest([3, 1]) AS s FROM {c} c");
    let cases: [(String, &[&str]); 8] = [
        (format!("{g} ORDER BY c.id, o.status"), &["1|a|7", "1|m|50", "1|z|3", "2|a|30", "2|z|1"]),
        (format!("SELECT DISTINCT id FROM ({g}) ORDER BY id"), &["1", "2"]),
        (format!("SELECT count(*) FROM {c} p JOIN ({g}) g ON g.id = p.id"), &["5"]),
        (format!("SELECT id, count(*) FROM ({g}) GROUP BY id ORDER BY id"), &["1|3", "2|2"]),
        (format!("SELECT sum(s) OVER (ORDER BY id) AS r FROM ({g}) ORDER BY r"), &["60", "60", "60", "91", "91"]),
        (
            format!("SELECT sum(s) OVER (ORDER BY id) AS r FROM ({unnested}) ORDER BY r"),
            &["4", "4", "8", "8", "12", "12"],
        ),
        (format!("SELECT x FROM {ev} ev ORDER BY CAST(at AS DATE), x"), &["1", "2", "3", "9"]),
        (format!("SELECT count(*) AS n FROM {ev} ev GROUP BY CAST(at AS DATE), region ORDER BY n"), &["1", "1", "2"]),
    ];
    for (sql, expected) in cases {
        assert_eq!(context.rows(&sql).await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_and_cast_keys_are_not_unique() {
    let database = Database::new("repeated_keys").await;
    database.run(SETUP).await;
    let (plain, session) = (database.plain("").await, database.session("").await);
    for (c, ev) in [("c", "ev"), ("`c$live`", "`ev$live`"), ("`c+`", "`ev+`")] {
        assert_keys_are_not_misused(&plain, c, ev).await;
        assert_keys_are_not_misused(&session, c, ev).await;
    }
    let grouped_events = "(SELECT at, min(region) AS region, min(x) AS x FROM ev GROUP BY at)";
    assert_keys_are_not_misused(&session, "(SELECT id FROM c GROUP BY id)", grouped_events).await;
    assert_keys_are_not_misused(session.context(), "(SELECT id FROM c GROUP BY id)", grouped_events).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn session_uses_keys_where_they_hold() {
    let database = Database::new("valid_keys").await;
    database.run(SETUP).await;
    let session = database.session("").await;
    assert_eq!(session.rows("SELECT id, name FROM c GROUP BY id ORDER BY id").await, ["1|x", "2|y", "3|x"]);
    let totals = "SELECT c.id, name, sum(total) FROM c JOIN o ON cid = c.id GROUP BY c.id ORDER BY 1";
    assert_eq!(session.rows(totals).await, ["1|x|60", "2|y|31"]);
    let by_key = "SELECT (SELECT name FROM c WHERE c.id = o.cid) FROM o WHERE id > 4 ORDER BY id";
    assert_eq!(session.rows(by_key).await, ["y", "x"]);
    assert!(!session.explain("SELECT o.id FROM o LEFT JOIN c ON c.id = o.cid").await.contains("Join"));

    let g = "SELECT c.id, status FROM c JOIN o ON cid = c.id GROUP BY c.id, status";
    for sql in [
        "SELECT region FROM ev GROUP BY CAST(at AS DATE)".to_owned(),
        format!("SELECT id, status FROM ({g}) GROUP BY id"),
    ] {
        assert_contains(session.error(&sql).await, "GROUP BY");
    }
    let several_rows = format!("SELECT (SELECT status FROM ({g}) g WHERE g.id = p.id) FROM c p");
    assert_contains(session.error(&several_rows).await, "at most one row");
}
