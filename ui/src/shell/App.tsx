// Chooses the page, and puts the bar above it.

import type { VNode } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { givenTraceId } from "../format/traceId";
import { Alerts } from "../pages/alerts/Alerts";
import { Endpoint } from "../pages/endpoints/Endpoint";
import { Endpoints } from "../pages/endpoints/Endpoints";
import { Exceptions } from "../pages/exceptions/Exceptions";
import { Logs } from "../pages/logs/Logs";
import { Metrics } from "../pages/metrics/Metrics";
import { Overview } from "../pages/overview/Overview";
import { System } from "../pages/system/System";
import { Trace } from "../pages/trace/Trace";
import { Traces } from "../pages/traces/Traces";
import { route, to } from "../state/route";
import { mustSignIn } from "../state/stored";
import { lastVisit } from "../state/visits";
import { Bar, type Section } from "./Bar";
import { Firing } from "./Firing";
import { Health } from "./Health";
import { SignIn } from "./SignIn";

const SECTIONS: (Section & { page: (rest: string) => VNode })[] = [
  { path: "", title: "Overview", page: () => <Overview />, ofAllServices: true },
  { path: "endpoints", title: "Endpoints", page: (rest) => (rest ? <Endpoint /> : <Endpoints />) },
  {
    path: "traces",
    title: "Traces",
    page: (id) => (id ? <Trace id={givenTraceId(id) ?? id} /> : <Traces />),
  },
  { path: "logs", title: "Logs", page: () => <Logs /> },
  { path: "exceptions", title: "Exceptions", page: () => <Exceptions /> },
  { path: "metrics", title: "Metrics", page: () => <Metrics /> },
  { path: "alerts", title: "Alerts", page: (tab) => <Alerts tab={tab} />, ofAllServices: true },
  { path: "system", title: "System", page: () => <System />, ofAllServices: true },
];

export function App(): VNode {
  const { path } = route.value;
  const [first, rest = ""] = path.split("/");
  const section = SECTIONS.find((one) => one.path === first);
  const main = useRef<HTMLElement>(null);
  const shown = useRef(path);
  useLayoutEffect(() => {
    document.title = `${section?.title ?? "Not found"} · Cliffless`;
    if (shown.current === path) return;
    shown.current = path;
    // As a browser does for a page of its own.
    scrollTo(0, lastVisit()?.scrollY ?? 0);
    main.current?.focus({ preventScroll: true });
  }, [path, section]);

  if (mustSignIn.value) return <SignIn />;
  return (
    <>
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <Bar sections={SECTIONS} current={section} />
      <main ref={main} tabIndex={-1}>
        <Health />
        <Firing isListed={path === "alerts"} />
        <Guarded key={path}>
          {section?.page(rest) ?? (
            <div class="empty">
              <h3>There is no such page</h3>
              <a href={to("")}>Go to the overview</a>
            </div>
          )}
        </Guarded>
      </main>
    </>
  );
}

function Guarded({ children }: { children: VNode }): VNode {
  const [error, reset] = useErrorBoundary() as [unknown, () => void];
  if (!error) return children;
  return (
    <div class="notice bad" role="alert">
      <p>
        <b>This page failed, which is a bug.</b> Please report it with the page’s address and this:{" "}
        {error instanceof Error && error.message}
      </p>
      <button onClick={reset}>Try again</button>
    </div>
  );
}
