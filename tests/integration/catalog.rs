//! The providers, in a context without our extension.

use datafusion::logical_expr::TableType;
use datafusion_mysql::{ColumnDefault, Error, MySqlCatalog, MySqlTable};
use tokio::runtime::Builder;

use crate::support::{DEFAULT_VERSION, Database, Queries, Server, assert_contains, metric, on_every_version};

on_every_version!(
    providers_expose_the_servers_metadata,
    changes_show_in_the_next_query,
    an_account_sees_its_granted_columns
);

async fn providers_expose_the_servers_metadata(version: &str) {
    let database = Database::on(&Server::shared(version), "metadata").await;
    database
        .run(
            "CREATE TABLE t (a INT, b INT DEFAULT 5 COMMENT 'bee', u INT NOT NULL UNIQUE, n INT UNIQUE, PRIMARY KEY (b, a)) COMMENT 'tee';
             INSERT INTO t VALUES (1, 1, 1, 1), (2, 2, 2, 2), (3, 3, 3, 3); ANALYZE TABLE t; CREATE VIEW v AS SELECT a FROM t",
        )
        .await;
    let context = database.plain("").await;
    let provider = context.table_provider("t").await.unwrap();
    let table = provider.downcast_ref::<MySqlTable>().unwrap();
    assert_eq!((table.comment(), table.primary_key(), table.row_estimate()), ("tee", vec!["b", "a"], Some(3)));
    let column = table.column("b").unwrap();
    assert_eq!((column.comment(), column.default()), ("bee", Some(&ColumnDefault::Value("5".into()))));
    assert_eq!(context.table_provider("v").await.unwrap().table_type(), TableType::View);

    let listed =
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'dfm_metadata' ORDER BY 1";
    assert_eq!(context.rows(listed).await, ["t|BASE TABLE", "v|VIEW"]);
    assert_contains(&database.session("").await.rows("SHOW CREATE TABLE t").await[0], "COMMENT='tee'");
}

async fn changes_show_in_the_next_query(version: &str) {
    let database = Database::on(&Server::shared(version), "changes").await;
    database.run("DROP DATABASE IF EXISTS dfm_later").await;
    let context = database.plain("").await;
    database
        .run("CREATE DATABASE dfm_later; CREATE TABLE dfm_later.Fresh (a INT); INSERT INTO dfm_later.Fresh VALUES (1)")
        .await;
    assert_eq!(context.rows("SELECT * FROM dfm_later.fresh").await, ["1"]);
    database.run("ALTER TABLE dfm_later.Fresh ADD b INT DEFAULT 2").await;
    assert_eq!(context.rows("SELECT * FROM dfm_later.\"Fresh\"").await, ["1|2"]);
    database.run("DROP DATABASE dfm_later").await;
    assert_contains(context.error("SELECT * FROM dfm_later.fresh").await, "table 'mysql.dfm_later.fresh' not found");
}

async fn an_account_sees_its_granted_columns(version: &str) {
    let database = Database::on(&Server::shared(version), "column_grants").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, shown INT, hidden INT); INSERT INTO t VALUES (1, 2, 3)").await;
    let url = database.create_account("", "pw", &["SELECT (shown) ON t"]).await;
    assert_eq!(database.plain_at(url.as_str()).await.rows("SELECT * FROM t").await, ["2"]);
}

/// Work is counted in statements, since time on a shared machine proves nothing.
#[tokio::test(flavor = "multi_thread")]
async fn many_tables_take_a_handful_of_metadata_queries() {
    let server = Server::private(DEFAULT_VERSION, &["--innodb-file-per-table=OFF"]);
    let database = Database::on(&server, "many").await;
    for shard in 0..10 {
        let tables =
            (0..99).map(|n| format!("CREATE TABLE crm_{shard}.member_{n} (id INT PRIMARY KEY) SELECT {n} AS id;"));
        database.run(&format!("CREATE DATABASE crm_{shard}; {}", tables.collect::<String>())).await;
    }
    let url = database.create_account("WITH caching_sha2_password", "pw", &["SELECT, REPLICATION CLIENT ON *.*"]).await;
    // The server itself refuses a fourth connection.
    database.run("ALTER USER dfm_many@'%' WITH MAX_USER_CONNECTIONS 3").await;

    let before = database.status("Questions").await;
    let context = database.plain_at(&format!("{url}&connection.pool.size=3&connect.max-retries=0")).await;
    assert!(context.rows("SHOW TABLES").await.len() > 990);
    assert_eq!(context.rows("DESCRIBE crm_3.member_7").await, ["id|Int32|NO"]);
    let shards = "`crm_.*`.`member_.*`";
    context.explain(&format!("SELECT * FROM {shards}")).await;
    let statements = database.status("Questions").await - before;
    assert!(statements < 25, "{statements}");

    let (rows, plan) = context.analyze(&format!("SELECT count(*), sum(id) FROM {shards}")).await;
    assert_eq!((rows, metric(&plan, "queries"), metric(&plan, "connections")), (vec!["990|48510".to_owned()], 990, 3));
    let (rows, plan) =
        context.analyze(&format!("SELECT id FROM {shards} WHERE _db_name = 'crm_4' AND _table_name LIKE '%r_5'")).await;
    assert_eq!((rows, metric(&plan, "queries")), (vec!["5".to_owned()], 1));
}

#[test]
fn a_catalog_outlives_the_runtime_that_made_it() {
    let single = || Builder::new_current_thread().enable_all().build().unwrap();
    let (first, second) = (single(), single());
    let context = first.block_on(async {
        let database = Database::new("runtimes").await;
        database.create_numbers(10).await;
        database.plain("").await
    });
    let sum = || context.rows("SELECT sum(n) FROM numbers");
    // The first is alive but idle, so its connections would never answer.
    assert_eq!(second.block_on(sum()), ["45"]);
    drop((first, second));
    assert_eq!(Builder::new_multi_thread().enable_all().build().unwrap().block_on(sum()), ["45"]);
}

#[tokio::test]
async fn our_error_can_be_found_inside_datafusions() {
    let database = Database::new("find_error").await;
    database.run("SET sql_mode = ''; CREATE TABLE t (d DATE); INSERT INTO t VALUES ('2020-00-01')").await;
    let error = database.plain("").await.try_batches("SELECT d, count(*) FROM t GROUP BY d").await.unwrap_err();
    assert!(matches!(Error::find(&error), Some(Error::Column { column, .. }) if column == "d"), "{error:?}");

    let absent = MySqlCatalog::connect(database.url("default-database=dfm_absent").parse().unwrap()).await;
    assert!(matches!(absent, Err(Error::NotFound { kind: "database", .. })));
}
