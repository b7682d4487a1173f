// A script that is running or has run, and the rows that it has sent.

import { useCallback, useState } from "preact/hooks";
import { type Column, type QueryEvent, query, type Row } from "../api";
import { type Action, useAction } from "../hooks";

/** Of a stream, only the latest rows are kept. */
const STREAM_ROWS = 100_000;
const STREAM_CHARACTERS = 32 << 20;

const REDRAW_INTERVAL = 100;

/** The rows change in place, since copying them for each piece would take quadratic time. */
export type Result = {
  id: number;
  columns: Column[];
  rows: Row[];
  isStream: boolean;
  download: number | null;
  plan: string;
  isCut: boolean;
  characters: number;
  /** The rows of a stream that came before those that are kept. */
  dropped: number;
};

/** Its result is that of the last statement which has columns. */
export type Run = {
  sql: string;
  result?: Result;
  job?: { id: number; name: string };
  notice?: string;
  isDone: boolean;
  seconds: number;
};

export function useRun(): Omit<Action, "start"> & { run?: Run; start: (sql: string, onEnd?: () => void) => void } {
  const action = useAction();
  const { start: begin } = action;
  const [run, setRun] = useState<Run>();
  const start = useCallback(
    (sql: string, onEnd?: () => void) =>
      begin(async (signal) => {
        const [state, since]: [Run, number] = [{ sql, isDone: false, seconds: 0 }, performance.now()];
        const show = (): void => setRun({ ...state, seconds: (performance.now() - since) / 1000 });
        const timer = setInterval(show, REDRAW_INTERVAL);
        const end = (): void => {
          clearInterval(timer);
          show();
          onEnd?.();
        };
        signal.addEventListener("abort", end);
        show();
        try {
          await query(sql, signal, receiver(state));
          state.isDone = true;
        } finally {
          signal.removeEventListener("abort", end);
          if (!signal.aborted) end();
        }
      }),
    [begin],
  );
  return { ...action, run, start };
}

let lastId = 0;

function receiver(run: Run): (event: QueryEvent) => void {
  let result: Result | undefined;
  return (event) => {
    if (event.event === "job") {
      run.job = event;
    } else if (event.event === "notice") {
      run.notice = event.message;
    } else if (event.event === "result") {
      result = { ...event, id: ++lastId, rows: [], plan: "", isCut: false, characters: 0, dropped: 0 };
      if (event.columns.length > 0) run.result = result;
    } else if (result) {
      if (event.event === "plan") result.plan = event.text;
      if (event.event === "cut") result.isCut = true;
      if (event.event === "rows") addRows(result, event.rows);
    }
  };
}

function addRows(result: Result, rows: Row[]): void {
  result.rows.push(...rows);
  if (!result.isStream) return;
  result.characters += characters(rows);
  while (result.rows.length > 1 && (result.rows.length > STREAM_ROWS || result.characters > STREAM_CHARACTERS)) {
    const old = result.rows.splice(0, Math.ceil(result.rows.length / 10));
    result.dropped += old.length;
    result.characters -= characters(old);
  }
}

function characters(rows: Row[]): number {
  return rows.flat().reduce((sum, cell) => sum + (cell?.length ?? 1), 0);
}
