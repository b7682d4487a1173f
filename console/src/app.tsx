// The frame, and the way between pages. Pages stay mounted, so that a query goes on while another page is shown.

import { render, type VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Listing, takeToken } from "./api";
import { BrowsePage } from "./browse/BrowsePage";
import { CatalogsPage } from "./catalogs/CatalogsPage";
import { useCall } from "./hooks";
import { JobsPage } from "./jobs/JobsPage";
import { QueryPage } from "./query/QueryPage";
import { Empty, Icon, Problem } from "./widgets/basics";

const PAGES = { catalogs: "Catalogs", browse: "Browse", query: "Query", jobs: "Jobs" };
type Page = keyof typeof PAGES;
const NAMES = Object.keys(PAGES) as Page[];

function pageInAddress(): Page {
  return NAMES.find((name) => location.hash === `#${name}`) ?? "catalogs";
}

function App(): VNode {
  const [page, setPage] = useState(pageInAddress);
  const [browsed, setBrowsed] = useState<string>();
  const [offered, setOffered] = useState<{ sql: string }>();
  const [job, setJob] = useState<number>();
  const { value: listing, error, reload } = useCall<Listing>("catalogs");

  useEffect(() => {
    window.onhashchange = () => {
      if (takeToken()) location.reload();
      setPage(pageInAddress());
      reload();
    };
    window.onkeydown = (event) => {
      const name = NAMES.find((_, index) => event.code === `Digit${index + 1}`);
      // On some keyboards Alt and a digit types a bracket.
      if (!name || !event.altKey || event.ctrlKey || event.metaKey || /[[\]{}|#@]/.test(event.key)) return;
      event.preventDefault();
      location.hash = name;
    };
  }, [reload]);

  const opening =
    <T,>(name: Page, choose: (subject: T) => void) =>
    (subject: T): void => {
      choose(subject);
      location.hash = name;
    };
  // Once the console has answered, a failure must not take the editor's text away.
  const [known, setKnown] = useState<Listing>();
  if (listing && listing !== known) setKnown(listing);
  const shown = listing ?? known;

  return (
    <>
      <nav aria-label="Pages">
        <span class="brand">
          <img src="/icon.svg" alt="" />
          <span>datafusion-mysql</span>
        </span>
        {NAMES.map((name, index) => (
          <a key={name} href={`#${name}`} title={`Alt+${index + 1}`} aria-current={name === page ? "page" : undefined}>
            <Icon name={name} />
            {PAGES[name]}
          </a>
        ))}
        <button type="button" class="quiet push" onClick={switchTheme} aria-label="Switch theme" title="Light or dark">
          <Icon name="theme" />
        </button>
      </nav>
      {shown && <Problem error={error} />}
      {shown ? (
        <main>
          <CatalogsPage
            isShown={page === "catalogs"}
            listing={shown}
            onChange={reload}
            onBrowse={opening("browse", setBrowsed)}
          />
          <BrowsePage
            isShown={page === "browse"}
            listing={shown}
            chosen={browsed}
            onChoose={setBrowsed}
            onQuery={opening("query", (sql: string) => setOffered({ sql }))}
          />
          <QueryPage
            isShown={page === "query"}
            listing={shown}
            offered={offered}
            onChange={reload}
            onJob={opening("jobs", setJob)}
          />
          <JobsPage isShown={page === "jobs"} listing={shown} chosen={job} onChoose={setJob} />
        </main>
      ) : (
        error && (
          <Empty icon="lock" title="The console cannot be opened">
            <Problem error={error} />
          </Empty>
        )
      )}
    </>
  );
}

function switchTheme(): void {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

/** Drops the second click of a double click on a button, and the repeats of a held Enter that would run an action. */
function ignoreRepeatedInput(event: MouseEvent | KeyboardEvent): void {
  const isOnButton = event.target instanceof Element && event.target.closest("button") !== null;
  const isRepeated =
    event instanceof KeyboardEvent
      ? event.repeat && event.key === "Enter" && (isOnButton || event.ctrlKey || event.metaKey)
      : event.detail > 1 && isOnButton;
  if (!isRepeated) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreRepeatedInput, { capture: true });
addEventListener("keydown", ignoreRepeatedInput, { capture: true });
takeToken();
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
render(<App />, document.body);
