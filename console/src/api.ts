// Calls to the server, and the shapes of its answers.

export type Place = { catalog: string; database: string };
export type TableName = Place & { table: string };
export type Catalog = {
  name: string;
  type: string;
  comment?: string;
  options: Record<string, string>;
  hasPassword?: boolean;
  secret?: string | null;
  problem?: string;
};
export type Listing = { catalogs: Catalog[]; current: Place };
export type Report = {
  version: string;
  account: string;
  tls: string | null;
  uses: { title: string; isFit: boolean; findings: { isNote: boolean; problem: string; cure: string }[] }[];
};
export type Database = { name: string; tables: string[]; views: string[] };
export type Table = {
  columns: (Record<"name" | "type" | "arrowType" | "key" | "extras" | "comment", string> & { isNullable: boolean })[];
  isView: boolean;
  comment: string | null;
  rowEstimate: number | null;
  shards: [database: string, table: string][];
};
export type Column = { name: string; arrowType: string; isNumeric: boolean };
export type Row = (string | null)[];
export type QueryEvent =
  | { event: "result"; columns: Column[]; isStream: boolean; download: number | null }
  | { event: "plan"; text: string }
  | { event: "rows"; rows: Row[] }
  | { event: "cut" }
  | { event: "job"; id: number; name: string }
  | { event: "notice"; message: string }
  | { event: "done" }
  | { event: "error"; message: string };
export type Job = Record<"id" | "rows" | "rate" | "lag" | "errors", number> & {
  name: string;
  phase: string;
  hasEnded: boolean;
  lastError: string | null;
  blockedReason: string | null;
};
export type Sample = { time: number; rate: number; lag: number };
export type TableProgress = { name: string; copied: number; estimate: number | null; isDone: boolean };
export type JobDetail = { job: Job; tables: TableProgress[]; samples: Sample[] };

const LOST = "The console does not answer. Start it again, and open the address that it prints.";

/** Moves the token out of the address, which gets shared and bookmarked, into this tab. */
export function takeToken(): boolean {
  const token = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (token) {
    if (token !== sessionStorage.getItem("token")) sessionStorage.removeItem("tab");
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", "/");
  }
  return token !== undefined;
}

let tabId: Promise<string> | undefined;

/** Returns the id of this page's USE and SET state. A reloaded or duplicated page gets a copy of its parent's. */
function getTabId(): Promise<string> {
  tabId ??= openTab().catch((error) => {
    tabId = undefined;
    throw error;
  });
  return tabId;
}

async function openTab(): Promise<string> {
  const response = await sendRequest("tabs", { parent: Number(sessionStorage.getItem("tab")) || null });
  const id = String((await response.json()).id);
  sessionStorage.setItem("tab", id);
  return id;
}

const STATEMENT_PATHS = ["query", "explain", "jobs", "use"];
let pendingUse: Promise<unknown> | undefined;

/** Changes the current catalog or database. Statements sent meanwhile wait for it, and fail if it fails. */
export function changeCurrentDatabase(place: Partial<Place>): Promise<unknown> {
  const use = request("use", place).finally(() => {
    if (pendingUse === use) pendingUse = undefined;
  });
  pendingUse = use;
  return use;
}

/** A POST if there is a body. */
export async function request(path: string, body?: object, signal?: AbortSignal): Promise<Response> {
  const [id] = await Promise.all([getTabId(), STATEMENT_PATHS.includes(path) && body && pendingUse]);
  return sendRequest(path, body, signal, { "Console-Tab": id });
}

async function sendRequest(path: string, body?: object, signal?: AbortSignal, headers = {}): Promise<Response> {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem("token")}`,
      "Content-Type": "application/json",
      ...headers,
    },
    body: body && JSON.stringify(body),
    signal,
  }).catch(lost);
  if (!response.ok) {
    const refusal: { error: string } = await response.json().catch(() => ({ error: response.statusText }));
    throw new Error(refusal.error);
  }
  return response;
}

export async function call<T>(path: string, body?: object, signal?: AbortSignal): Promise<T> {
  return (await request(path, body, signal)).json();
}

/** Runs a script, and throws its error. Aborting cancels it on the server. */
export async function query(sql: string, signal: AbortSignal, receive: (event: QueryEvent) => void): Promise<void> {
  const reader = (await request("query", { sql }, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const piece = (await reader?.read().catch(lost))?.value ?? lost();
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    signal.throwIfAborted();
    for (const line of lines) {
      const event: QueryEvent = JSON.parse(line);
      if (event.event === "done") return;
      if (event.event === "error") throw new Error(event.message);
      receive(event);
    }
  }
}

function lost(): never {
  throw new Error(LOST);
}

export function messageOf(error: unknown): string {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}
