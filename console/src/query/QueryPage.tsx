import type { EditorView } from "@codemirror/view";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, changeCurrentDatabase, type Database, type Listing, type Place, request } from "../api";
import { useAction, useCall } from "../hooks";
import { count, counted, duration } from "../text";
import { Button, Choice, Empty, Problem, Select } from "../widgets/basics";
import { append, chosenText, Editor } from "../widgets/Editor";
import { Grid } from "../widgets/Grid";
import { useSqlLanguage } from "../widgets/language";
import { Plan } from "../widgets/Plan";
import { type Run, useRun } from "../widgets/useRun";

const TABS = ["Rows", "Plan"] as const;

type Props = {
  isShown: boolean;
  listing: Listing;
  /** A statement from another page, to add and run. */
  offered?: { sql: string };
  /** A statement may have changed the catalogs, or the current one. */
  onChange: () => void;
  onJob: (id: number) => void;
};

export function QueryPage({ isShown, listing, offered, onChange, onJob }: Props): VNode {
  const editor = useRef<EditorView>(null);
  const [tab, setTab] = useState<(typeof TABS)[number]>("Rows");
  const [explained, setExplained] = useState<string>();
  const [running, errand, downloading] = [useRun(), useAction(), useAction()];
  const { run } = running;
  const result = run?.result;

  const start = (sql: string): void => {
    // Starting again would repeat a write that has already reached the server.
    if (running.isBusy && run?.sql === sql && !result?.isStream) return;
    errand.cancel();
    downloading.cancel();
    setExplained(undefined);
    setTab("Rows");
    running.start(sql, onChange);
  };
  const runChosen = (): void => void (editor.current && start(chosenText(editor.current)));
  const explain = (): void =>
    errand.start(async (signal) => {
      const sql = editor.current && chosenText(editor.current);
      setExplained((await call<{ plan: string }>("explain", { sql }, signal)).plan);
      setTab("Plan");
    });
  const cancel = (): void => {
    for (const action of [running, errand, downloading]) if (action.isBusy) action.cancel();
  };

  const taken = useRef(offered);
  useEffect(() => {
    if (!isShown || !offered || offered === taken.current || !editor.current) return;
    taken.current = offered;
    append(editor.current, offered.sql);
    // Starting would cancel the running statement, which may be a write.
    if (!running.isBusy || result?.isStream) start(offered.sql);
  });
  useEffect(() => void (isShown && editor.current?.focus()), [isShown]);

  const isBusy = running.isBusy || errand.isBusy || downloading.isBusy;
  const plan = explained ?? result?.plan;
  return (
    <section
      class="page query"
      hidden={!isShown}
      aria-label="Query"
      onKeyDown={(event) => event.key === "Escape" && !event.defaultPrevented && cancel()}
    >
      <div class="bar">
        <Button kind="primary" icon="run" onClick={runChosen} title="Ctrl+Enter runs the selection, or else all">
          Run
        </Button>
        <Button icon="stop" onClick={cancel} disabled={!isBusy} title="Esc">
          Cancel
        </Button>
        <Button onClick={explain} title="Show the plan, and run nothing">
          Explain
        </Button>
        <span class="push muted">Use</span>
        <CurrentPlace
          isShown={isShown}
          listing={listing}
          // The remaining statements of a running script must keep their database.
          disabled={running.isBusy && !result?.isStream}
          onChoose={(place) => errand.start(() => changeCurrentDatabase(place).finally(onChange))}
        />
      </div>
      <Editor label="SQL" hint="SELECT * FROM …" language={useSqlLanguage(listing)} view={editor} onRun={runChosen} />
      <div class="bar">
        <Choice label="Shown" options={TABS} value={tab} onChange={setTab} />
        <span role="status" aria-live={running.isBusy ? "off" : "polite"} class={isBusy ? "status busy" : "status"}>
          {downloading.isBusy ? "Preparing the file…" : run && summary(run, running.isBusy, !!running.error)}
        </span>
        {run?.job && (
          <Button kind="quiet" icon="jobs" onClick={() => run.job && onJob(run.job.id)}>
            Show the job {run.job.name}
          </Button>
        )}
        <span class="push" />
        {["CSV", "Parquet"].map((format) => (
          <Button
            key={format}
            icon="download"
            disabled={!result?.download}
            title={result?.isStream ? "A stream has no end to download" : "Run the query again, and save all its rows"}
            onClick={() => downloading.start((signal) => save(result?.download, format.toLowerCase(), signal))}
          >
            {format}
          </Button>
        ))}
      </div>
      <Problem error={errand.error ?? downloading.error ?? running.error ?? run?.notice} />
      {tab === "Rows" && result && <Grid key={result.id} result={result} />}
      {tab === "Rows" && !run && (
        <Empty icon="query" title="Run a query">
          <p>
            <kbd>Ctrl</kbd> <kbd>Enter</kbd> runs the selection, or else all. Select from <code>`orders$changes`</code>{" "}
            to watch a table change.
          </p>
        </Empty>
      )}
      {tab === "Plan" &&
        (plan ? (
          <Plan text={plan} />
        ) : (
          <Empty icon="browse" title="No plan yet">
            <p>Run or explain a query to see its steps, and the SQL that is sent to MySQL.</p>
          </Empty>
        ))}
    </section>
  );
}

function summary({ result, isDone, seconds }: Run, isBusy: boolean, hasFailed: boolean): string {
  const rows = result && counted(result.dropped + result.rows.length, "row");
  const time = duration(seconds);
  if (isBusy && result?.isStream) {
    return `Following changes: ${rows}${result.dropped > 0 ? `, of which the last ${count(result.rows.length)} are kept` : ""}`;
  }
  if (isBusy) return `Running for ${time}${rows ? `: ${rows}` : ""}`;
  if (!isDone) return `${hasFailed ? "Failed" : "Cancelled"} after ${result?.rows.length ? rows : time}`;
  return result?.isCut ? `The first ${rows} in ${time}; a download has all` : `${rows ?? "Done"} in ${time}`;
}

async function save(result: number | null | undefined, format: string, signal: AbortSignal): Promise<void> {
  const file = await (await request("download", { result, format }, signal)).blob();
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: `result.${format}`,
  });
  link.click();
  URL.revokeObjectURL(link.href);
}

function CurrentPlace(props: {
  isShown: boolean;
  listing: Listing;
  disabled: boolean;
  onChoose: (place: Partial<Place>) => void;
}): VNode {
  const { catalog, database } = props.listing.current;
  const { value: databases = [], reload } = useCall<Database[]>("names", { catalog }, { isWanted: props.isShown });
  return (
    <>
      <Select
        label="Current catalog"
        options={props.listing.catalogs.map(({ name }) => name)}
        value={catalog}
        disabled={props.disabled}
        onChange={(catalog) => props.onChoose({ catalog })}
      />
      <Select
        label="Current database"
        options={databases.map(({ name }) => name)}
        value={database}
        disabled={props.disabled}
        onFocus={reload}
        onChange={(database) => props.onChoose({ catalog, database })}
      />
    </>
  );
}
