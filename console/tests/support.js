// A real MySQL server and a real browser for all tests, and a console of its own for each.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { createConnection } from "mysql2/promise";
import { chromium } from "playwright-core";

const { CONSOLE_BINARY, CHROMIUM } = process.env;
assert(CONSOLE_BINARY && CHROMIUM, "run these tests with scripts/test-console");
const ROOT = join(import.meta.dirname, "../..");
const PATIENCE = 30_000;
export const PASSWORD = "it's-a-s3cret";

async function firstLine(child) {
  for await (const line of createInterface(child.stdout)) return line;
  assert.fail(`${child.spawnfile} ended without printing its address`);
}

const server = spawn(join(ROOT, "scripts/mysql-server"), ["8.4"], { stdio: ["pipe", "pipe", "inherit"] });
const browser = await chromium.launch({ executablePath: CHROMIUM });
export const { port } = new URL((await firstLine(server)).split(" ")[0]);

const connection = await createConnection({ host: "127.0.0.1", port, user: "root", multipleStatements: true });

/** Runs statements on the server itself, and returns their rows. */
export async function mysql(sql, values) {
  return (await connection.query({ sql, rowsAsArray: true }, values))[0];
}

await mysql(readFileSync(join(ROOT, "examples/shop.sql"), "utf8"));
await mysql("CREATE USER app IDENTIFIED BY ?; GRANT ALL ON *.* TO app", [PASSWORD]);
await mysql("CREATE VIEW shop.slow AS SELECT SLEEP(600) AS slept");

after(async () => {
  connection.destroy();
  server.stdin.end();
  await Promise.all([browser.close(), once(server, "exit")]);
});

/** Waits until `read` gives the expected value, or text that matches the expected pattern. */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE; ; await setTimeout(25)) {
    const actual = await read();
    try {
      return expected instanceof RegExp ? assert.match(actual, expected) : assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits until the server has so many connections of the console that are in this state or command. */
export function serverHas(count, doing) {
  const sql =
    "SELECT count(*) FROM performance_schema.processlist WHERE user = 'app' AND (state = ? OR command LIKE ?)";
  return eventually(() => mysql(sql, [doing, `${doing}%`]), [[count]]);
}

/** The console as a user sees it. */
class User {
  constructor(fields) {
    Object.assign(this, fields);
  }

  role(role, name) {
    return this.page.getByRole(role, { name, exact: true });
  }

  click(name) {
    return this.role("button", name).click();
  }

  async open(name) {
    await this.role("link", name).click();
    await this.role("region", name).waitFor();
  }

  /** Opens the printed address in another tab of the same browser. */
  async openTab() {
    const page = await this.page.context().newPage();
    await page.goto(this.address.href);
    return new User({ ...this, page });
  }

  async fill(fields) {
    for (const [label, value] of Object.entries(fields)) await this.role("textbox", label).fill(value);
  }

  /** Replaces the text of an editor. */
  async write(editor, text) {
    await this.role("textbox", editor).press("ControlOrMeta+a");
    // Typing over coloured text would have Chromium itself try an inline style, and log that the policy stopped it.
    await this.page.keyboard.press("Delete");
    await this.page.keyboard.insertText(text);
  }

  async run(sql) {
    await this.open("Query");
    await this.write("SQL", sql);
    await this.page.keyboard.press("ControlOrMeta+Enter");
  }

  /** Waits for the first element in sight with this role to say so. */
  sees(role, expected) {
    return eventually(async () => (await this.role(role).allInnerTexts())[0] ?? "", expected);
  }

  /** Waits for the rows of the table or grid in sight, without its headings. */
  seesRows(expected) {
    const cells = (rows) => rows.slice(1).map((row) => [...row.children].map((cell) => cell.textContent));
    return eventually(() => this.role("row").evaluateAll(cells), expected);
  }

  async download(format) {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.click(format)]);
    const path = join(this.home, download.suggestedFilename());
    await download.saveAs(path);
    return path;
  }

  /** Runs the shell on the same home folder. */
  shell(...args) {
    return execFileSync(CONSOLE_BINARY, ["--home", this.home, "-q", "--format", "csv", ...args], {
      stdio: "pipe",
    }).toString();
  }
}

/**
 * A test with its own console and page. The console has the catalog `mysql`, unless it is to be bare.
 * Every test also fails on an error of the page, a breach of its policy, a foreign request, or a password in an answer.
 */
export function consoleTest(name, body, { isBare = false } = {}) {
  test(name, { timeout: 6 * PATIENCE }, async (t) => {
    const home = mkdtempSync(join(tmpdir(), "console-"));
    const url = isBare ? "" : `mysql://app:${encodeURIComponent(PASSWORD)}@127.0.0.1:${port}/shop`;
    const child = spawn(CONSOLE_BINARY, ["--home", home, "-q", "console", "--port", "0"], {
      env: { ...process.env, DATAFUSION_MYSQL_URL: url, DATAFUSION_MYSQL_SECRET_SHOP_PW: PASSWORD },
      stdio: ["ignore", "pipe", "inherit"],
    });
    const exit = once(child, "exit");
    const context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
    t.after(async () => {
      await context.close();
      child.kill("SIGKILL");
      await exit;
      rmSync(home, { recursive: true });
    });

    const [address, faults] = [new URL(await firstLine(child)), []];
    context.setDefaultTimeout(PATIENCE);
    context.on("weberror", (event) => faults.push(event.error().stack));
    context.on(
      "console",
      (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    context.on("request", (request) => new URL(request.url()).origin === address.origin || faults.push(request.url()));
    // The browser does not keep what a page has read as a stream, so the page reads a copy.
    await context.exposeFunction("reportFault", (fault) => faults.push(fault));
    await context.addInitScript((secret) => {
      const { fetch } = window;
      window.fetch = async (path, options) => {
        const response = await fetch(path, options);
        const report = (text) => text.includes(secret) && window.reportFault(`${path} sent the password`);
        response
          .clone()
          .text()
          .then(report, () => {});
        return response;
      };
    }, PASSWORD.split("-").at(-1));

    const page = await context.newPage();
    await page.goto(address.href);
    await body(new User({ page, address, home, child, exit, faults }));
    assert.deepEqual(faults, []);
  });
}
