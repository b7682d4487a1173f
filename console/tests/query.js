import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { consoleTest, eventually, mysql, serverHas } from "./support.js";

consoleTest("64-bit and decimal values stay exact in the grid, in CSV and in Parquet", async (user) => {
  const [huge, low, fine] = ["18446744073709551615", "-9223372036854775807", "12345678901234567890.0123456789"];
  await mysql(`CREATE TABLE shop.exact (u BIGINT UNSIGNED, s BIGINT, d DECIMAL(30, 10), t TEXT);
    INSERT INTO shop.exact VALUES (${huge}, ${low}, ${fine}, 'a,"青"'), (NULL, NULL, NULL, '')`);
  await user.run("SELECT * FROM exact ORDER BY u");
  await user.seesRows([
    [huge, low, fine, 'a,"青"'],
    ["NULL", "NULL", "NULL", ""],
  ]);

  // A download is of the result in sight, whatever is current by then.
  await user.role("combobox", "Current database").selectOption("sys");
  const csv = readFileSync(await user.download("CSV"), "utf8");
  assert.equal(csv, `"u","s","d","t"\n${huge},${low},${fine},"a,""青"""\n,,,""\n`);
  const read = user.shell("-c", `SELECT u, s, d, arrow_typeof(u) k FROM '${await user.download("Parquet")}' LIMIT 1`);
  assert.equal(read, `u,s,d,k\n${huge},${low},${fine},UInt64\n`);
  await user.click("Run");
  await user.sees("alert", /'sys\.exact' not found/);
});

consoleTest("a large result is cut for the page, drawn in part, and downloaded whole", async (user) => {
  await user.run("SELECT value FROM generate_series(1, 150000)");
  await user.sees("status", /^The first 100,000 rows/);
  assert((await user.role("row").count()) < 60);
  await user.role("grid").press("End");
  await user.role("gridcell", "100000").waitFor();
  await user.sees("complementary", /value Int64\s+100000/);
  assert.equal(
    readFileSync(await user.download("CSV"), "utf8")
      .split("\n")
      .at(-2),
    "150000",
  );
});

consoleTest("a long value and the last of many columns can be reached from the keyboard", async (user) => {
  const columns = Array.from({ length: 40 }, (_, index) => `${index} AS c${index}`);
  await user.run(`SELECT ${columns}, repeat('x', 5000) || 'end' AS long`);
  await user.role("columnheader", "c0").waitFor();
  assert.equal(await user.role("columnheader", "long").count(), 0);
  for (const _ of columns) await user.role("grid").press("ArrowRight");
  await user.role("columnheader", "long").waitFor();
  await user.sees("complementary", /x{5000}end$/);
});

consoleTest("the plan shows the SQL that MySQL is sent, and explaining runs nothing", async (user) => {
  await user.run("SELECT name FROM customers WHERE id = 2");
  await user.seesRows([["青山茶社"]]);
  await user.role("radio", "Plan").check();
  await user.sees("figure", /Sent to MySQL\s+SELECT `name` FROM `shop`.`customers` WHERE .*`id` = 2/);
  await user.write("SQL", "SELECT slept FROM slow");
  await user.click("Explain");
  await user.sees("figure", /FROM `shop`.`slow`/);
  await user.write("SQL", "DELETE FROM customers");
  await user.click("Explain");
  await eventually(() => user.role("region", "Plan").innerText(), /delete/i);
  await user.write("SQL", "SELECT 1; DELETE FROM customers");
  await user.click("Explain");
  await user.sees("alert", /Only one statement/);
  assert.deepEqual(await mysql("SELECT count(*) FROM shop.customers"), [[4]]);
});

consoleTest("a script stops at its first error, and a write cannot be run again by a download", async (user) => {
  await mysql("CREATE TABLE shop.notes (id INT)");
  await user.run("INSERT INTO notes VALUES (1);\nSELECT * FROM ordres;\nINSERT INTO notes VALUES (2)");
  await user.sees("alert", /Line 2: .*did you mean `orders`/);
  await user.seesRows([["1"]]);
  assert(await user.role("button", "CSV").isDisabled());
  assert.deepEqual(await mysql("SELECT id FROM shop.notes"), [[1]]);

  await user.page.keyboard.press("ControlOrMeta+End");
  await user.page.keyboard.press("Shift+Home");
  await user.click("Run");
  await eventually(() => mysql("SELECT id FROM shop.notes"), [[1], [2]]);
  await user.run("-- nothing");
  await user.sees("alert", /no statement to run/);
});

consoleTest("a download that fails late is an error, not a short file", async (user) => {
  await user.run("SELECT 1 / (140000 - value) FROM generate_series(1, 150000)");
  await user.sees("status", /^The first/);
  await user.click("CSV");
  await user.sees("alert", /Divide by zero/);
});

consoleTest("the editor completes keywords, tables and columns", async (user) => {
  await user.open("Query");
  const complete = async (typed, offered) => {
    await user.page.keyboard.type(typed);
    await user.role("option", offered).and(user.page.locator("li[aria-selected]")).click();
  };
  await user.role("textbox", "SQL").focus();
  await complete("sele", /^SELECT/);
  await complete(" * FROM mysql.shop.custo", /^customers/);
  await complete(" c WHERE c.countr", /^country/);
  await complete(" = 'DK' AND nam", /^name/);
  await user.page.keyboard.type(" > ''");
  await user.page.keyboard.press("ControlOrMeta+Enter");
  await user.seesRows([["4", "Nordhavn Cykler", "DK"]]);
});

consoleTest("a stream shows changes as they arrive, each kind in its own colour", async (user) => {
  await mysql("CREATE TABLE shop.stock (id INT PRIMARY KEY, units INT); INSERT INTO shop.stock VALUES (1, 5)");
  const colours = () =>
    user.role("row").evaluateAll((rows) => rows.map((row) => getComputedStyle(row).backgroundColor));
  await user.run("SELECT * FROM stock /*+ OPTIONS('scan.startup.mode' = 'initial') */");
  await user.seesRows([["+I", "1", "5"]]);
  await mysql("UPDATE shop.stock SET units = 4; DELETE FROM shop.stock");
  await user.seesRows([
    ["+I", "1", "5"],
    ["-U", "1", "5"],
    ["+U", "1", "4"],
    ["-D", "1", "4"],
  ]);
  assert.equal(new Set(await colours()).size, 5);
  await user.sees("status", "Following changes: 4 rows");
  await user.click("Cancel");
  await user.sees("status", "Cancelled after 4 rows");
  await serverHas(0, "Binlog Dump");
});

consoleTest("a query ends on the server with Escape, with its page, and with the console", async (user) => {
  const cancels = async (action) => {
    await user.run("SELECT * FROM slow");
    await serverHas(1, "User sleep");
    await action();
    await serverHas(0, "User sleep");
  };
  await cancels(async () => {
    await user.role("button", "Run").press("Escape");
    await user.sees("status", /^Cancelled/);
  });
  await cancels(() => user.page.close());
  user.page = await user.page.context().newPage();
  await user.page.goto(user.address.href);
  await cancels(() => user.child.kill("SIGINT"));
  assert.deepEqual(await user.exit, [0, null]);
  await user.sees("alert", /does not answer/);
  assert.equal(await user.role("textbox", "SQL").innerText(), "SELECT * FROM slow");
});

consoleTest("pages have keys, and the theme follows the system until it is switched", async (user) => {
  await user.role("heading", "Catalogs").waitFor();
  await user.page.keyboard.press("Alt+4");
  await user.role("heading", "New job").waitFor();
  const isDark = () => user.page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
  assert.equal(await isDark(), false);
  await user.page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await user.role("button", "Switch theme").press("Enter");
  await user.page.reload();
  await user.role("heading", "New job").waitFor();
  assert.equal(await isDark(), false);
});

consoleTest("each tab has its own USE and SET state, which a reload keeps", async (user) => {
  await mysql(`CREATE DATABASE staging; CREATE TABLE staging.log (id INT); INSERT INTO staging.log VALUES (1);
    CREATE TABLE shop.log (id INT); INSERT INTO shop.log VALUES (1), (2)`);
  const other = await user.openTab();
  await other.open("Query");
  await user.run("USE staging; SET 'execution.runtime-mode' = 'streaming'");
  await eventually(() => user.role("combobox", "Current database").inputValue(), "staging");
  await other.run("DELETE FROM log; SELECT count(*) FROM log");
  await other.seesRows([["0"]]);
  assert.deepEqual(await mysql("SELECT count(*) FROM staging.log"), [[1]]);
  await user.page.reload();
  await user.run("SHOW CURRENT DATABASE");
  await user.seesRows([["staging"]]);
});

consoleTest("a double click runs a statement once, and Explain never does", async (user) => {
  await mysql("CREATE TABLE shop.clicks (id INT)");
  await user.open("Query");
  await user.write("SQL", "INSERT INTO clicks VALUES (1)");
  // The second click of a double click can arrive after the statement has ended.
  await user.click("Run");
  await user.seesRows([["1"]]);
  await user.role("button", "Run").dispatchEvent("click", { detail: 2 });
  for (const prefix of ["ANALYZE", "/* comment */ analyze verbose", "(ANALYZE true)"]) {
    await user.write("SQL", `${prefix} INSERT INTO clicks VALUES (2)`);
    await Promise.all([user.page.waitForResponse("**/api/explain"), user.click("Explain")]);
    await user.sees("alert", /ANALYZE runs the statement/);
  }
  assert.deepEqual(await mysql("SELECT id FROM shop.clicks"), [[1]]);
});

consoleTest("job settings end with the script that sets them", async (user) => {
  await mysql("CREATE DATABASE origin; CREATE TABLE origin.a (id INT PRIMARY KEY); INSERT INTO origin.a VALUES (1)");
  const job = "CREATE TABLE replica.a AS TABLE origin.a /*+ OPTIONS('scan.bounded.mode' = 'latest-offset') */";
  const settings = "SET 'pipeline.start-over' = 'true'; SET 'pipeline.name' = 'leftover'";
  await mysql("CREATE DATABASE replica; CREATE TABLE replica.a LIKE origin.a; INSERT INTO replica.a VALUES (9)");
  await user.run(`${settings}; CREATE TABLE replica.y AS TABLE origin.typo`);
  await user.sees("alert", /not found/);
  await user.run(settings);
  await user.sees("alert", /No job used 'pipeline.name' and 'pipeline.start-over'/);
  await user.run(job);
  await user.role("button", "Show the job replica.a").waitFor();
  await eventually(() => mysql("SELECT id FROM replica.a ORDER BY id"), [[1], [9]]);
});

consoleTest("downloads have unique column names", async (user) => {
  await user.run("SELECT * FROM (SELECT 1 AS id) a, (SELECT 2 AS id) b");
  await user.seesRows([["1", "2"]]);
  assert.equal(readFileSync(await user.download("CSV"), "utf8"), '"id","id_1"\n1,2\n');
  assert.equal(user.shell("-c", `SELECT id, id_1 FROM '${await user.download("Parquet")}'`), "id,id_1\n1,2\n");
});

consoleTest("the console answers during a CPU-bound join, and Cancel stops its MySQL queries", async (user) => {
  await user.run(`SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value + b.value < 0
    UNION ALL SELECT slept FROM slow`);
  await serverHas(1, "User sleep");
  const other = await user.openTab();
  await other.run("SELECT count(*) FROM customers");
  await other.seesRows([["4"]]);
  await user.click("Cancel");
  await serverHas(0, "User sleep");
});
