import type { VNode } from "preact";
import { call, type Job, type JobDetail, type TableProgress } from "../api";
import { useAction, useCall } from "../hooks";
import { count, counted, duration } from "../text";
import { Button, Headings, Pending, Problem } from "../widgets/basics";
import { Chart } from "./Chart";

const TONES: Record<string, string> = {
  streaming: "good",
  snapshot: "accent",
  retrying: "warn",
  blocked: "warn",
  failed: "bad",
};
const SHOWN_TABLES = 200;

export function Phase({ job }: { job: Job }): VNode {
  return <span class={`badge ${TONES[job.phase] ?? ""}`}>{job.phase}</span>;
}

export function JobView({ id, isShown, onStop }: { id: number; isShown: boolean; onStop: () => void }): VNode {
  const { value, error, reload } = useCall<JobDetail>(`jobs/${id}`, undefined, { isWanted: isShown, polls: true });
  const stopping = useAction();
  if (!value) {
    return (
      <article class="detail">
        <Pending error={error} />
      </article>
    );
  }
  const { job, tables, samples } = value;
  const stop = (): void => stopping.start(() => call(`jobs/${id}/stop`, {}).then(reload).then(onStop));
  return (
    <article class="detail job" aria-label="Job">
      <header>
        <div>
          <h1>{job.name}</h1>
          <p>
            <Phase job={job} />
            <span>{counted(job.rows, "row")} committed</span>
            <span>{counted(job.errors, "error")}</span>
            {job.phase === "stopped" && <span>Start it again to go on from its checkpoint.</span>}
          </p>
        </div>
        {!job.hasEnded && (
          <Button icon="stop" onClick={stop} disabled={stopping.isBusy} title="Commit what is read, and stop">
            {stopping.isBusy ? "Stopping…" : "Stop"}
          </Button>
        )}
      </header>
      <div class="scroll">
        <Problem error={stopping.error} />
        <Problem error={job.blockedReason && `Blocked: ${job.blockedReason}`} />
        <Problem error={job.lastError && `Last error: ${job.lastError}`} />
        <div class="charts">
          <Chart title="Rows a second" samples={samples} measure="rate" format={count} hasEnded={job.hasEnded} />
          <Chart title="Lag" samples={samples} measure="lag" format={duration} hasEnded={job.hasEnded} />
        </div>
        {tables.length > 0 && <Snapshot tables={tables} />}
      </div>
    </article>
  );
}

function Snapshot({ tables }: { tables: TableProgress[] }): VNode {
  // First those that are being copied, and then those that wait.
  const rank = ({ isDone, copied }: TableProgress): number => (isDone ? 2 : copied > 0 ? 0 : 1);
  const shown = tables.toSorted((a, b) => rank(a) - rank(b)).slice(0, SHOWN_TABLES);
  return (
    <div class="card">
      <table>
        <caption>
          Snapshot: {count(tables.filter(({ isDone }) => isDone).length)} of {counted(tables.length, "table")} copied
          {shown.length < tables.length && `; ${shown.length} are listed`}
        </caption>
        <Headings titles={["Table", "Progress", "Rows read"]} />
        <tbody>
          {shown.map(({ name, copied, estimate, isDone }, index) => (
            <tr key={index}>
              <th scope="row">{name}</th>
              <td>
                {/* The estimate may be too low, so only a finished table fills the bar. */}
                <progress aria-label={name} value={isDone ? 1 : Math.min(0.98, copied / (estimate || copied + 1))} />
              </td>
              <td>
                {count(copied)}
                <span class="muted">{isDone ? ", done" : estimate !== null && ` of about ${count(estimate)}`}</span>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
