//! Server-wide limits and restricted accounts.

use crate::support::{BOUNDED, Database, Queries, Server, assert_contains};

#[tokio::test(flavor = "multi_thread")]
async fn global_limits_do_not_apply() {
    for version in ["5.7", "8.4"] {
        let database = Database::on(&Server::private(version, &[]), "global_limits").await;
        database.create_numbers(100).await;
        database
            .run(
                "CREATE TABLE t SELECT n FROM numbers; CREATE VIEW sleeping AS SELECT SLEEP(0.05) AS interrupted FROM numbers WHERE n < 2;
                 SET GLOBAL max_execution_time = 1, GLOBAL max_join_size = 1, GLOBAL sql_select_limit = 0,
                   GLOBAL sql_safe_updates = 1, GLOBAL sql_quote_show_create = 0, GLOBAL range_optimizer_max_mem_size = 1",
            )
            .await;
        let session = database.session(BOUNDED).await;
        assert_eq!(session.rows("SELECT * FROM sleeping").await, ["0", "0"]);
        assert_eq!(session.rows("SELECT n FROM t").await.len(), 100);
        assert_eq!(session.rows("SELECT n FROM `numbers$changes`").await.len(), 100);
        assert_eq!(session.rows("DELETE FROM t").await, ["100"]);
        assert_eq!(session.rows("DELETE FROM numbers WHERE n IN (1, 3, 5, 7)").await, ["4"]);

        if version != "5.7" {
            database
                .run(
                    "SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF;
                     SET sql_generate_invisible_primary_key = ON; CREATE TABLE hidden_key (a INT)",
                )
                .await;
            let position = database.position().await;
            database.run("INSERT INTO hidden_key VALUES (7)").await;
            let session = database.session(&crate::support::since(&position)).await;
            assert_eq!(session.rows("SELECT my_row_id, a FROM `hidden_key$changes`").await, ["1|7"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn column_grants_report_the_missing_privilege() {
    let database = Database::new("column_grants").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, secret INT); INSERT INTO t VALUES (1, 2, 3)").await;
    let grants = ["SELECT (id, a) ON t", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"];
    let mut url = database.create_account("", "pw", &grants).await;
    url.set_query(Some(BOUNDED));
    let context = database.plain_at(url.as_str()).await;
    assert_eq!(context.rows("SELECT * FROM t").await, ["1|2"]);
    assert_contains(context.error("SELECT id FROM \"t$changes\"").await, "GRANT SELECT ON");
}
